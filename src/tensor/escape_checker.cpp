#include "tensor/escape_checker.h"

#include <unordered_map>

namespace gradatim::detail {

std::vector<Escape> EscapeChecker::escapes(const std::vector<const Tensor*>& known) const {
  std::vector<std::shared_ptr<Node>> alive;
  for (const std::weak_ptr<Node>& entry : nodes_) {
    if (!entry.expired()) alive.push_back(entry.lock());
  }
  std::unordered_map<const Node*, long> references;
  for (const Tensor* x : known) ++references[Access::node(*x).get()];
  for (const std::shared_ptr<Node>& node : alive) {
    for (const Tensor& input : node->inputs) ++references[Access::node(input).get()];
  }

  std::vector<Escape> found;
  for (const std::shared_ptr<Node>& node : alive) {
    const bool is_plain_data =
        node->role != Role::op && node->inputs.empty() && (!node->data.empty() || node->shard.data);
    // One more reference is the one in `alive`.
    if (!is_plain_data && node.use_count() > references[node.get()] + 1) {
      found.push_back({node->origin, node->borrows});
    }
  }
  return found;
}

}  // namespace gradatim::detail

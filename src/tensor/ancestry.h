#pragma once

#include <algorithm>
#include <queue>

#include "tensor/node.h"

namespace gradatim::detail {

// Some nodes and the ones that they were computed from, in the order in which they were recorded.
class Ancestry {
 public:
  Ancestry() = default;

  // `parents(node, visit)` calls `visit(parent)` for each input of a node that is to be followed.
  template <class Parents>
  Ancestry(const std::vector<Node*>& roots, Parents parents) {
    // Nodes are younger than their inputs, so taking the youngest first meets all the references
    // to a node in a row. That needs neither recursion nor a set of visited nodes.
    std::priority_queue<std::pair<Id, Node*>> queue;
    const auto visit = [&](Node& node) { queue.emplace(node.id, &node); };
    for (Node* root : roots) visit(*root);
    while (!queue.empty()) {
      const auto [id, node] = queue.top();
      queue.pop();
      if (!ids_.empty() && ids_.back() == id) continue;
      ids_.push_back(id);
      nodes_.push_back(node);
      parents(*node, visit);
    }
    std::ranges::reverse(ids_);
    std::ranges::reverse(nodes_);
  }

  const std::vector<Node*>& nodes() const { return nodes_; }

  bool contains(Id id) const { return std::ranges::binary_search(ids_, id); }

  // The position of `node` in nodes(), or -1.
  int position(const Node& node) const {
    const auto found = std::ranges::lower_bound(ids_, node.id);
    return found != ids_.end() && *found == node.id ? static_cast<int>(found - ids_.begin()) : -1;
  }

 private:
  std::vector<Id> ids_;
  std::vector<Node*> nodes_;
};

}  // namespace gradatim::detail

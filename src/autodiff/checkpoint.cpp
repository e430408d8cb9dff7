// A checkpointed function first runs as plain code, and its ops are then copied into a body. So it
// may assign state, read values and keep tensors: those use the original ops, which simplification
// later merges with the copies.
#include <gradatim/checkpoint.h>

#include <unordered_map>

#include "tensor/ancestry.h"
#include "tensor/context.h"
#include "tensor/leaves.h"
#include "tensor/primitives.h"
#include "tensor/pure_body.h"
#include "tensor/used_state.h"

namespace gradatim {

using namespace detail;

namespace {

// Copies of the ops from `first_node` on that lead to some tensors, with placeholders for whatever
// else they use.
class Closure {
 public:
  Closure(const std::vector<Tensor>& results, const std::vector<Tensor>& also_takes, Id first_node)
      : first_node_(first_node) {
    // Record the copies outside any region and escape checker: only the body refers to them.
    const ContextGuard guard({.origin = context().origin, .op = context().op});
    std::vector<Node*> roots;
    for (const Tensor& x : results) {
      if (is_inside(node_of(x))) roots.push_back(&node_of(x));
    }
    const Ancestry inside(roots, [&](const Node& node, auto& visit) {
      for (const Tensor& input : node.inputs) {
        if (is_inside(node_of(input))) visit(node_of(input));
      }
    });
    for (const Node* node : inside.nodes()) copy(*node);
    for (const Tensor& x : results) outputs.push_back(counterpart(x));
    for (const Tensor& x : also_takes) counterpart(x);
  }

  std::vector<Tensor> operands, inputs, outputs;
  std::vector<Id> copied;

 private:
  bool is_inside(const Node& node) const {
    return node.id >= first_node_ && (node.role == Role::op || node.role == Role::custom);
  }

  Tensor counterpart(const Tensor& x) {
    Tensor& found = counterparts_[id_of(x)];
    if (!found.defined()) {
      operands.push_back(x);
      found = inputs.emplace_back(make_leaf(type_of(x)));
    }
    return found;
  }

  void copy(const Node& node) {
    std::vector<Tensor> sources;
    for (const Tensor& input : node.inputs) sources.push_back(counterpart(input));
    const std::shared_ptr<Node> twin = copy_node(node, std::move(sources));
    for (std::vector<Id>* ids : {&twin->repeats, &twin->copied}) {
      for (Id& id : *ids) {
        copied.push_back(id);
        if (const auto found = counterparts_.find(id); found != counterparts_.end()) {
          id = id_of(found->second);
        }
      }
    }
    for (const Tensor& result : results_of(*twin)) {
      counterparts_[copied.emplace_back(node.id + Access::result(result))] = result;
    }
  }

  Id first_node_;
  std::unordered_map<Id, Tensor> counterparts_;
};

}  // namespace

std::vector<Tensor> optimization_barrier(const std::vector<Tensor>& xs, Site site) {
  const Call call("optimization_barrier", site);
  return results_of(node_of(record(ir::OpKind::optimization_barrier, xs)));
}

void detail::call_checkpointed(Invocation& invocation, Site site) {
  if (context().no_grad) return invocation.call();
  const Id first_node = next_id();
  UsedState state;
  {
    Context listening = context();
    listening.used_state = &state;
    const ContextGuard guard(listening);
    invocation.call();
  }

  const Call call("checkpoint", site);
  Leaves returned("returned by a checkpointed function", /*keyed=*/false);
  invocation.walk_result(returned);
  std::vector<Tensor> results;
  for (const Tensor* place : returned.places()) results.push_back(*place);
  if (results.empty()) return;

  Closure closure(results, state.values(), first_node);
  const auto body = std::make_shared<const PureBody>(std::move(closure.inputs),
                                                     std::move(closure.outputs), context().origin);
  results = record_call(body, std::move(closure.operands), {}, ir::OpKind::checkpoint);
  for (std::size_t i = 0; i < results.size(); ++i) {
    Node& node = node_of(results[i]);
    if (node.pure_body == body && node.copied.empty()) node.copied.swap(closure.copied);
    *returned.places()[i] = results[i];
  }
}

}  // namespace gradatim

#include "autodiff/backward.h"

#include <gradatim/ops.h>

#include "autodiff/callbacks.h"
#include "autodiff/flow.h"
#include "autodiff/regions.h"
#include "autodiff/rules.h"
#include "tensor/primitives.h"
#include "tensor/pure_body.h"
#include "tensor/trace.h"

namespace gradatim::detail {
namespace {

// Whether another result of the call was computed from this one.
bool feeds_another_result(const Node& call, std::size_t result) {
  std::vector<Tensor> others = call.pure_body->outputs;
  const Id id = id_of(others[result]);
  others.erase(others.begin() + static_cast<std::ptrdiff_t>(result));
  return std::ranges::count(ids_reached(others), id) > 0;
}

// A hook needs the whole cotangent of its value, but a call propagates its own part of that itself.
void check_hooks_of_call(const Node& call, const Callbacks& callbacks) {
  const auto is_hooked = [&](Id id) { return callbacks.is_hooked(id); };
  bool is_missed =
      std::ranges::any_of(call.repeats, is_hooked) || std::ranges::any_of(call.copied, is_hooked);
  for (std::size_t i = 0; i < call.types.size(); ++i)
    is_missed = is_missed || (is_hooked(call.id + i) && feeds_another_result(call, i));
  if (is_missed) {
    reject(
        "a hook would miss the part of a gradient that arises inside a checkpoint or a pure "
        "function; register the hook inside that function");
  }
}

}  // namespace

Backward::Backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& cotangents,
                   std::vector<Id> targets, Gates* gates)
    : targets_(std::move(targets)), gates_(gates) {
  if (targets_.empty()) return;
  std::ranges::sort(targets_);
  reach_ = gradient_reach(outputs, targets_.front());
  mark_dependent_nodes();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (needs_gradient(outputs[i]))
      accumulate(id_of(outputs[i]), cotangents[i], id_of(cotangents[i]));
  }
  for (int i = static_cast<int>(dependent_.size()) - 1; i >= 0; --i) {
    if (const Callbacks* callbacks = Callbacks::current())
      call_hooks(*reach_.nodes()[i], *callbacks);
    if (dependent_[i]) propagate(*reach_.nodes()[i]);
  }
}

Tensor Backward::cotangent_of(Id id) const {
  const auto found = cotangents_.find(id);
  return found == cotangents_.end() ? Tensor() : found->second;
}

Tensor Backward::gradient(Id target) const {
  Tensor total = cotangent_of(target);
  const auto [first, last] = passed_on_.equal_range(target);
  for (auto part = first; part != last; ++part) {
    total = total.defined() ? total + part->second : part->second;
  }
  return total;
}

bool Backward::needs_gradient(const Tensor& x) const {
  if (!is_floating(x.dtype())) return false;
  const int position = reach_.position(node_of(x));
  return (position >= 0 && dependent_[position]) || is_target(id_of(x));
}

bool Backward::holds_target(const Node& call) const {
  const auto next = std::ranges::lower_bound(targets_, call.id);
  return (next != targets_.end() && *next < call.id + call.types.size()) ||
         std::ranges::any_of(call.repeats, [this](Id id) { return is_target(id); });
}

void Backward::mark_dependent_nodes() {
  dependent_.reserve(reach_.nodes().size());
  const auto needed = [this](const Tensor& input) { return needs_gradient(input); };
  for (const Node* node : reach_.nodes()) {
    check_not_compiled(*node);
    check_not_copied(*node);
    // One result of a call may have been computed from another.
    if (is_call(*node) && !node->no_grad && holds_target(*node)) {
      dependent_.push_back(true);
      continue;
    }
    dependent_.push_back(node->role == Role::snapshot
                             ? is_target(node->slot)
                             : passes_gradient(*node) && std::ranges::any_of(node->inputs, needed));
  }
}

// Inside a step, a gradient may stop at an earlier step's result, such as a carried hidden state.
void Backward::check_not_compiled(const Node& node) const {
  if (!node.provenance || Trace::current() != nullptr) return;
  if (std::ranges::any_of(targets_, [&](Id id) { return node.provenance->may_include(id); })) {
    reject(
        "a gradient cannot flow back through the result of a compiled step; call grad inside the "
        "step, or use stop_gradient on the result");
  }
}

// The results of a checkpoint descend from copies, so no gradient passes between them and the
// originals.
void Backward::check_not_copied(const Node& node) const {
  if (node.copied.empty()) return;
  const bool wants_result = holds_target(node);
  const auto is_missed = [&](Id id) {
    return is_target(id) || (wants_result && reach_.contains(id));
  };
  if (std::ranges::any_of(node.copied, is_missed)) {
    reject(
        "the gradient would miss a tensor that was made inside a checkpoint and kept; return that "
        "tensor from the checkpointed function, and use the returned one");
  }
}

void Backward::accumulate(Id id, const Tensor& term, Id source) {
  Tensor& total = cotangents_[id];
  if (gates_ != nullptr) {
    total = gates_->accumulate(id, total, term, source);
  } else {
    total = total.defined() ? total + term : term;
  }
}

void Backward::call_hooks(const Node& node, const Callbacks& callbacks) {
  if (is_call(node)) check_hooks_of_call(node, callbacks);
  for (Id id = node.id; id < node.id + node.types.size(); ++id) {
    if (!callbacks.is_hooked(id) || !cotangent_of(id).defined()) continue;
    Context backward = context();
    backward.origin.phase = Phase::backward;
    const ContextGuard guard(backward);
    cotangents_[id] = callbacks.call_hook(id, cotangent_of(id));
  }
}

void Backward::propagate(Node& node) {
  Context backward = context();
  backward.origin = node.origin;
  backward.origin.phase = Phase::backward;
  const ContextGuard guard(backward);

  if (node.role == Role::custom || node.body) {
    propagate_region(node);
    return;
  }
  if (node.kind == ir::OpKind::optimization_barrier) {
    propagate_barrier(node);
    return;
  }
  const Tensor cotangent = cotangent_of(node.id);
  if (!cotangent.defined()) return;
  if (node.role == Role::snapshot) {
    accumulate(node.slot, cotangent, node.id);
    return;
  }
  const Rule rule = rule_for(node.kind);
  const Tensor output = Access::tensor(node.shared_from_this());
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (!needs_gradient(node.inputs[i])) continue;
    accumulate(id_of(node.inputs[i]), rule({node.inputs, node.attributes, output, cotangent, i}),
               node.id);
  }
}

void Backward::propagate_barrier(const Node& node) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor cotangent = cotangent_of(node.id + i);
    if (cotangent.defined() && needs_gradient(node.inputs[i])) {
      accumulate(id_of(node.inputs[i]), cotangent, node.id + i);
    }
  }
}

// No gate can go inside a region, so results that get a gradient in different steps go apart.
void Backward::propagate_region(Node& node) {
  std::vector<Id> sources;
  for (Id id = node.id; id < node.id + node.types.size(); ++id) {
    const auto is_alike = [&](Id source) { return are_alike(id, source); };
    if (cotangent_of(id).defined() && std::ranges::none_of(sources, is_alike))
      sources.push_back(id);
  }
  for (const Id source : sources) propagate_results_like(node, source);
}

void Backward::propagate_results_like(Node& node, Id source) {
  std::vector<Tensor> cotangents(node.types.size());
  for (std::size_t i = 0; i < cotangents.size(); ++i) {
    const Tensor cotangent = cotangent_of(node.id + i);
    if (cotangent.defined() && are_alike(node.id + i, source)) cotangents[i] = cotangent;
  }

  const std::size_t inputs = node.inputs.size();
  std::vector<bool> wanted(inputs);
  for (std::size_t i = 0; i < inputs; ++i) wanted[i] = needs_gradient(node.inputs[i]);

  std::vector<Id> inside;
  std::vector<Tensor> gradients;
  if (is_call(node)) {
    inside = values_in(node);
    for (const Id id : inside) wanted.push_back(is_target(id));
    gradients = call_vjp(node, cotangents, wanted);
  } else if (node.pure_body) {
    gradients = scan_vjp(node, cotangents, wanted);
  } else if (node.role == Role::custom && !node.rule) {
    gradients = given_vjp(node, cotangents, wanted);
  } else {
    for (std::size_t i = 0; i < cotangents.size(); ++i) {
      if (!cotangents[i].defined()) cotangents[i] = constant(node.types[i], 0);
    }
    gradients = (node.rule ? custom_rule_vjp(node, cotangents, wanted)
                           : composite_vjp(node, cotangents, wanted));
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i] || !gradients[i].defined()) continue;
    if (i < inputs) {
      accumulate(id_of(node.inputs[i]), gradients[i], source);
    } else if (i < inputs + cotangents.size()) {
      cotangents_[inside[i - inputs]] = gradients[i];
    } else {
      passed_on_.emplace(inside[i - inputs], gradients[i]);
    }
  }
}

}  // namespace gradatim::detail

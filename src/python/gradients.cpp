// Gradients as PyTorch code takes them: with rules and hooks in Python, and by its idea of history.
#include "autodiff/backward.h"
#include "autodiff/callbacks.h"
#include "autodiff/flow.h"
#include "python/bindings.h"
#include "tensor/primitives.h"
#include "tensor/region.h"

namespace gradatim::python {
namespace {

using namespace detail;
using Optionals = std::vector<std::optional<Tensor>>;
using PythonRule =
    std::function<Optionals(std::int64_t, const Tensors&, const Tensors&, const Optionals&)>;

Optionals as_optionals(const Tensors& tensors) {
  Optionals optionals;
  for (const Tensor& x : tensors)
    optionals.push_back(x.defined() ? std::optional(x) : std::nullopt);
  return optionals;
}

// PyTorch's gradient of `relu` and its like has a gradient in turn, which is zero. Ours selects by
// a mask, so this also follows the masks of backward passes to what they were computed from.
Ancestry history_of(const Tensors& outputs) {
  std::vector<Node*> roots;
  for (const Tensor& y : outputs) {
    if (is_floating(y.dtype())) roots.push_back(&node_of(y));
  }
  return {roots, [](const Node& node, auto& visit) {
            const bool is_mask = node.role == Role::op && node.types.size() == 1 &&
                                 node.types[0].dtype == DType::boolean;
            if (!is_mask && !passes_gradient(node)) return;
            const bool takes_masks = is_mask || (node.kind == ir::OpKind::select &&
                                                 node.origin.phase == Phase::backward);
            for (const Tensor& input : node.inputs) {
              if (is_floating(input.dtype()) || (takes_masks && input.dtype() == DType::boolean))
                visit(node_of(input));
            }
          }};
}

// In the body of a scan or a pure function, any input may come to have a gradient.
bool requires_gradient(const Tensor& y, const Tensors& leaves) {
  const Ancestry history = history_of({y});
  const auto is_input = [](const Node* node) { return node->role == Role::leaf; };
  const auto is_reached = [&](const Tensor& x) { return history.position(node_of(x)) >= 0; };
  return std::ranges::any_of(leaves, is_reached) ||
         (context().region != nullptr && std::ranges::any_of(history.nodes(), is_input));
}

// Nothing for a tensor that the outputs do not depend on.
Optionals gradients_with_callbacks(const Tensors& outputs, const Tensors& xs,
                                   const Tensors& cotangents, const PythonRule& rule,
                                   Callbacks::Hook hook, std::vector<Id> hooked) {
  const auto call_rule = [&](std::int64_t number, const Tensors& arguments, const Tensors& results,
                             const Tensors& given) {
    Tensors found;
    for (const auto& gradient : rule(number, arguments, results, as_optionals(given)))
      found.push_back(gradient.value_or(Tensor()));
    return found;
  };
  const Callbacks callbacks(call_rule, std::move(hook), std::move(hooked));
  Context backward = context();
  backward.op = "grad";
  backward.origin.phase = Phase::backward;
  const ContextGuard guard(backward);

  std::vector<Id> targets;
  for (const Tensor& x : xs) targets.push_back(id_of(x));
  const Ancestry history = history_of(outputs);
  const Ancestry reach = gradient_reach(outputs, 0);
  const Backward walk(outputs, cotangents, std::move(targets));
  Tensors found;
  for (const Tensor& x : xs) {
    const bool only_masks = history.position(node_of(x)) >= 0 && reach.position(node_of(x)) < 0;
    found.push_back(only_masks ? constant(type_of(x), 0) : walk.gradient(id_of(x)));
  }
  return as_optionals(found);
}

bool is_in_pure_body() { return context().region != nullptr && context().region->is_shared(); }

// Whether the body of a scan is being recorded, and `x` was made before that began.
bool is_from_outside(const Tensor& x) {
  const Region* region = context().region;
  return region != nullptr &&
         (id_of(x) < id_of(region->key()) || node_of(x).role == Role::snapshot);
}

}  // namespace

void bind_gradients(nb::module_& module) {
  module.def("id_of", [](const Tensor& x) { return id_of(x); });
  module.def("with_callback", with_callback).def("with_derivatives", with_derivatives);
  module.def("requires_gradient", requires_gradient);
  module.def("gradients_with_callbacks", gradients_with_callbacks);
  module.def("is_in_pure_body", is_in_pure_body).def("is_from_outside", is_from_outside);
}

}  // namespace gradatim::python

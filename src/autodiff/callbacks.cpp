#include "autodiff/callbacks.h"

#include <gradatim/ops.h>

#include "tensor/context.h"

namespace gradatim::detail {
namespace {

constexpr std::int64_t kDerivativesRule = -1;

thread_local const Callbacks* current_callbacks = nullptr;

// A callback is the user's code, so its ops have lines and errors of their own.
Context users_context() {
  Context users = context();
  users.op = {};
  return users;
}

std::vector<Tensor> derivatives_vjp(const Node& node, const Tensor& cotangent,
                                    const std::vector<bool>& wanted) {
  std::vector<Tensor> gradients(node.inputs.size());
  const std::size_t count = node.inputs.size() / 2;
  for (std::size_t i = 1; i <= count; ++i) {
    if (wanted[i]) gradients[i] = cotangent * node.inputs[count + i];
  }
  return gradients;
}

}  // namespace

Callbacks::Callbacks(Rule rule, Hook hook, std::vector<Id> hooked)
    : rule_(std::move(rule)),
      hook_(std::move(hook)),
      hooked_(std::move(hooked)),
      outer_(std::exchange(current_callbacks, this)) {
  std::ranges::sort(hooked_);
}

Callbacks::~Callbacks() { current_callbacks = outer_; }

const Callbacks* Callbacks::current() { return current_callbacks; }

Tensor Callbacks::call_hook(Id value, const Tensor& cotangent) const {
  const ContextGuard guard(users_context());
  return hook_(value, cotangent);
}

std::vector<Tensor> Callbacks::call_rule(Node& node, const std::vector<Tensor>& cotangents) const {
  const ContextGuard guard(users_context());
  const std::vector<Tensor> arguments(node.inputs.begin() + std::ssize(node.types),
                                      node.inputs.end());
  std::vector<Tensor> gradients =
      rule_(node.attributes.integer("rule"), arguments, results_of(node), cotangents);
  gradients.resize(arguments.size());
  gradients.insert(gradients.begin(), node.types.size(), Tensor());
  return gradients;
}

std::vector<Tensor> with_callback(std::int64_t rule, std::vector<Tensor> outputs,
                                  const std::vector<Tensor>& arguments) {
  std::vector<ir::Type> types;
  for (const Tensor& output : outputs) types.push_back(type_of(output));
  outputs.insert(outputs.end(), arguments.begin(), arguments.end());
  const auto node = make_node(Role::custom, std::move(outputs), std::move(types));
  node->attributes.set("rule", rule);
  return results_of(*node);
}

Tensor with_derivatives(const Tensor& value, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& derivatives) {
  std::vector<Tensor> arguments = xs;
  arguments.insert(arguments.end(), derivatives.begin(), derivatives.end());
  return with_callback(kDerivativesRule, {value}, arguments)[0];
}

std::vector<Tensor> given_vjp(Node& node, const std::vector<Tensor>& cotangents,
                              const std::vector<bool>& wanted) {
  if (node.attributes.integer("rule") == kDerivativesRule)
    return derivatives_vjp(node, cotangents[0], wanted);
  if (current_callbacks == nullptr) reject("a custom backward cannot be called from here");
  return current_callbacks->call_rule(node, cotangents);
}

}  // namespace gradatim::detail

#include <gradatim/autodiff.h>

#include <algorithm>

#include "autodiff/regions.h"
#include "tensor/primitives.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim {

using namespace detail;

struct detail::CustomRule {
  VjpRule function;
};

namespace {

// The arguments' gradients are stopped, so one that leaves `forward` has reached a captured tensor.
std::vector<Tensor> detached(std::vector<Tensor> arguments, const Site& site) {
  const Call call("custom_vjp", site);
  for (Tensor& argument : arguments) argument = stop_gradient(argument);
  return arguments;
}

std::vector<Tensor> attach_rule(std::shared_ptr<const CustomRule> rule, std::vector<Tensor> outputs,
                                const std::vector<Tensor>& arguments, const Site& site) {
  const Call call("custom_vjp", site);
  // The rule is C++ that runs during `grad`, and may depend on anything that it captured.
  if (context().region != nullptr && context().region->is_shared()) throw Unshareable();
  if (Trace* trace = Trace::current()) trace->has_custom_rule = true;
  std::vector<ir::Type> types;
  types.reserve(outputs.size());
  for (const Tensor& output : outputs) types.push_back(type_of(output));
  outputs.insert(outputs.end(), arguments.begin(), arguments.end());
  const auto node = make_node(Role::custom, std::move(outputs), std::move(types));
  node->rule = std::move(rule);
  return results_of(*node);
}

std::vector<Tensor> call_rule(Node& node, const std::vector<Tensor>& arguments,
                              const std::vector<Tensor>& cotangents) {
  // The rule is the user's code, so its ops have lines and errors of their own.
  Context users = context();
  users.op = {};
  const ContextGuard guard(users);
  return node.rule->function(arguments, results_of(node), cotangents);
}

}  // namespace

TensorFunction custom_vjp(TensorFunction forward, VjpRule rule, Site site) {
  const Call call("custom_vjp", site);
  if (!forward || !rule) reject("the function and its rule must not be empty");
  return [forward = std::move(forward), rule = std::make_shared<const CustomRule>(std::move(rule)),
          site](const std::vector<Tensor>& arguments) {
    return attach_rule(rule, forward(detached(arguments, site)), arguments, site);
  };
}

std::vector<Tensor> detail::custom_rule_vjp(Node& node, const std::vector<Tensor>& cotangents,
                                            const std::vector<bool>& wanted) {
  const auto outputs = std::ssize(node.types);
  if (std::find(wanted.begin(), wanted.begin() + outputs, true) != wanted.begin() + outputs) {
    reject(
        "a function with a custom rule captured a tensor that needs a gradient; pass that tensor "
        "as an input, or use stop_gradient on it");
  }
  const std::vector<Tensor> arguments(node.inputs.begin() + outputs, node.inputs.end());
  std::vector<Tensor> gradients = call_rule(node, arguments, cotangents);
  if (gradients.size() != arguments.size()) {
    reject("a custom rule returned {} gradients for {} inputs", gradients.size(), arguments.size());
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (gradients[i].defined() && type_of(gradients[i]) != type_of(arguments[i])) {
      reject("a custom rule returned {} as the gradient of input {}, which is {}",
             describe(gradients[i]), i, describe(arguments[i]));
    }
  }
  gradients.insert(gradients.begin(), outputs, Tensor());
  return gradients;
}

}  // namespace gradatim

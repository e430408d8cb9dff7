// The public ways to ask for a gradient, and to stop one.
#include <gradatim/autodiff.h>

#include <unordered_set>

#include "autodiff/backward.h"
#include "tensor/primitives.h"
#include "tensor/region.h"

namespace gradatim {

using namespace detail;

namespace {

// Lasts until the enclosing Call ends.
void begin_backward_phase() { context().origin.phase = Phase::backward; }

Tensor seed_for(const Tensor& loss) {
  if (loss.numel() != 1 || !is_floating(loss.dtype())) {
    reject("the loss is {}, but must be one floating-point number; reduce it, or use vjp",
           describe(loss));
  }
  begin_backward_phase();
  return constant(type_of(loss), 1);
}

}  // namespace

std::vector<Tensor> vjp(const std::vector<Tensor>& outputs, const std::vector<Tensor>& xs,
                        const std::vector<Tensor>& cotangents, Site site) {
  const Call call("vjp", site);
  if (outputs.size() != cotangents.size()) {
    reject("there are {} cotangents for {} outputs", cotangents.size(), outputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (type_of(outputs[i]) != type_of(cotangents[i])) {
      reject("output {} is {}, but its cotangent is {}", i, describe(outputs[i]),
             describe(cotangents[i]));
    }
  }
  std::vector<Id> targets;
  targets.reserve(xs.size());
  for (const Tensor& x : xs) {
    if (!is_floating(x.dtype()))
      reject("{} has no gradient: it is not floating-point", describe(x));
    targets.push_back(id_of(admitted(x)));
  }

  begin_backward_phase();
  const Backward backward(outputs, cotangents, std::move(targets));
  std::vector<Tensor> gradients;
  gradients.reserve(xs.size());
  for (const Tensor& x : xs) {
    const Tensor gradient = backward.gradient(id_of(admitted(x)));
    gradients.push_back(gradient.defined() ? gradient : constant(type_of(x), 0));
  }
  return gradients;
}

std::vector<Tensor> grad(const Input& loss, const std::vector<Tensor>& xs) {
  const Call call("grad", loss.site);
  return vjp({loss}, xs, {seed_for(loss)});
}

Tensor grad(const Input& loss, const Tensor& x) { return grad(loss, std::vector{x})[0]; }

Gradients grad(const Input& loss, const std::vector<Parameter*>& parameters) {
  const Call call("grad", loss.site);
  Gradients gradients;
  std::unordered_set<Id> slots;
  for (Parameter* parameter : parameters) {
    if (parameter == nullptr) reject("a parameter is a null pointer");
    if (!parameter->defined() || parameter->frozen()) continue;
    if (slots.insert(parameter->id()).second) gradients.push_back({.parameter = parameter});
  }

  const Backward backward({loss}, {seed_for(loss)}, {slots.begin(), slots.end()});
  for (auto& [parameter, value] : gradients) value = backward.gradient(parameter->id());
  std::erase_if(gradients, [](const Gradient& gradient) { return !gradient.value.defined(); });
  return gradients;
}

Tensor stop_gradient(const Input& x) {
  const Call call("stop_gradient", x.site);
  return record(ir::OpKind::stop_gradient, {x});
}

NoGrad::NoGrad() : previous_(std::exchange(context().no_grad, true)) {}

NoGrad::~NoGrad() { context().no_grad = previous_; }

}  // namespace gradatim

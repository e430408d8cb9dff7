// What all optimizers do around their own rule.
#include <gradatim/compiler.h>
#include <gradatim/module_support.h>
#include <gradatim/ops.h>
#include <gradatim/optimizers.h>

#include "nn/optimizer_options.h"
#include "nn/widen.h"

namespace gradatim {
namespace {

Gradients computed(Gradients gradients) {
  std::vector<Tensor> values;
  for (const Gradient& gradient : gradients) values.push_back(gradient.value);
  values = evaluate(values);
  for (std::size_t i = 0; i < values.size(); ++i) gradients[i].value = values[i];
  return gradients;
}

Tensor global_norm(const Gradients& gradients) {
  // One sum rather than a chain of additions, whose kernel would change with the model's depth.
  std::vector<Tensor> squares;
  squares.reserve(gradients.size());
  for (const Gradient& gradient : gradients) squares.push_back(sum(square(widen(gradient.value))));
  return sqrt(sum(stack(squares, 0)));
}

}  // namespace

Optimizer::Optimizer(const std::vector<Parameter*>& parameters, const Common& options)
    : common_(options) {
  for (const Parameter* parameter : parameters) groups_.try_emplace(parameter->id());
  detail::name_state(rate_, "optimizer.lr");
  set_lr(options.lr);
  require_not_negative("weight_decay", options.weight_decay);
  require_not_negative("clip", options.clip);
}

double Optimizer::lr() const { return detail::peek<double>(rate_); }

void Optimizer::set_lr(double lr) {
  require_not_negative("lr", lr);
  rate_ = scalar(lr);
}

void Optimizer::set_group(const std::vector<Parameter*>& parameters, const GroupOptions& options) {
  require_not_negative("lr_scale", options.lr_scale);
  require_not_negative("weight_decay", options.weight_decay.value_or(0));
  for (const Parameter* parameter : parameters) {
    require(
        groups_.contains(parameter->id()),
        "a group has a parameter that the optimizer was not made with; make it with all of them");
  }
  for (const Parameter* parameter : parameters) groups_[parameter->id()] = options;
  detail::record_steps_anew();
}

Tensor Optimizer::update(const Gradients& gradients, Site site) {
  for (const auto& [parameter, gradient] : gradients) {
    require(groups_.contains(parameter->id()),
            "the optimizer got a gradient for a parameter that it was not made with; pass the same "
            "module or parameters to grad and to the optimizer");
    require(gradient.shape() == parameter->shape(), "the optimizer got a gradient of shape ",
            gradient.shape(), " for a parameter of shape ", parameter->shape());
  }

  const Scope scope("optimizer", Phase::update, site);
  require(
      !gradients.empty(),
      "the optimizer got no gradients: each parameter is frozen, or the loss does not depend on "
      "it. Check the loss, or skip the update when the gradients are empty");
  const NoGrad no_grad;
  const Tensor lr = rate_;
  // Outside a step they are computed now, together, while any borrowed memory is as it was.
  const Gradients ready = compiler::is_compiling() ? gradients : computed(gradients);
  Tensor norm = global_norm(ready);
  const double clip = common_.clip;
  const Tensor shrink = clip > 0 ? minimum(clip / (norm + 1e-6), 1) : Tensor();
  for (const auto& [parameter, raw] : ready) {
    const Tensor value = widen(*parameter);
    Tensor gradient = in_dtype(raw, value.dtype());
    if (clip > 0) gradient = gradient * in_dtype(shrink, value.dtype());
    const GroupOptions& group = groups_.at(parameter->id());
    const double usual_decay = common_.decay_vectors || value.rank() > 1 ? common_.weight_decay : 0;
    const Tensor next = step({.id = parameter->id(),
                              .value = value,
                              .gradient = gradient,
                              .lr = group.lr_scale == 1 ? lr : lr * group.lr_scale,
                              .weight_decay = group.weight_decay.value_or(usual_decay)});
    *parameter = in_dtype(next, parameter->dtype());
  }
  return norm;
}

}  // namespace gradatim

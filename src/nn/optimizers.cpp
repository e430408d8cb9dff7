#include <gradatim/compiler.h>
#include <gradatim/module_support.h>
#include <gradatim/ops.h>
#include <gradatim/optimizers.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim {
namespace {

Buffer state_for(const Parameter& parameter, const char* name, const Tensor& initial) {
  Buffer state(initial);
  detail::name_state_for(parameter, state, name);
  return state;
}

// Zeros are lazy, so the state of a parameter that is never updated takes no memory.
Buffer zero_state(const Parameter& parameter, const char* name) {
  return state_for(parameter, name, zeros(parameter.shape(), working_type(parameter.dtype())));
}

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

double decay_rate(const auto& options, const Tensor& value) {
  return options.decay_vectors || value.rank() > 1 ? options.weight_decay : 0;
}

// A moment that gets no gradient decays to a subnormal, where rounding holds it for ever, and many
// processors multiply those a hundred times more slowly. So moments go to 0 before that.
Tensor zero_below(const Tensor& x, double floor) { return where(abs(x) < floor, 0, x); }

double least_normal(DType dtype) {
  return dtype == DType::f64 ? std::numeric_limits<double>::min()
                             : std::numeric_limits<float>::min();
}

// With room for the product with a learning rate.
Tensor flushed(const Tensor& moment) {
  return zero_below(moment, least_normal(moment.dtype()) * 0x1p23);
}

struct AdamWState {
  Tensor value, steps, mean, mean_square;
  void fields(auto& visit) {
    visit("value", value);
    visit("steps", steps);
    visit("mean", mean);
    visit("mean_square", mean_square);
  }
};

AdamWState adamw(const AdamWState& old, const Tensor& gradient, const Tensor& lr, double beta1,
                 double beta2, double eps, double decay) {
  const Tensor steps = old.steps + 1;
  const Tensor mean = flushed(old.mean + (1 - beta1) * (gradient - old.mean));
  // The mean square is a divisor, so it loses only what `eps` hides.
  const DType dtype = old.value.dtype();
  const double floor = std::min(std::sqrt(least_normal(dtype)) * 32, eps * 0x1p-12);
  const Tensor large = zero_below(gradient, floor);
  // In this order it shares no square with the gradients' norm, which would have to be kept.
  const Tensor mean_square = zero_below(beta2 * old.mean_square + (1 - beta2) * large * large,
                                        std::min(least_normal(dtype), floor * floor));

  // These have rank 0, which leaves each element one square root and one division.
  const Tensor step_size = astype(lr / (1 - pow(beta1, steps)), dtype);
  const Tensor unbias = astype(rsqrt(1 - pow(beta2, steps)), dtype);
  const Tensor kept = astype(1 - lr * decay, dtype);
  return {old.value * kept - step_size * mean / (sqrt(mean_square) * unbias + eps), steps, mean,
          mean_square};
}

void require_not_negative(const char* name, double value) {
  require(std::isfinite(value) && value >= 0, "the optimizer's ", name, " is ", value,
          ", but must be finite and not negative");
}

void require_fraction(const char* name, double value) {
  require(value >= 0 && value < 1, "the optimizer's ", name, " is ", value,
          ", but must be at least 0 and below 1");
}

}  // namespace

Optimizer::Optimizer(const std::vector<Parameter*>& parameters, double lr, double clip)
    : clip_(clip) {
  for (const Parameter* parameter : parameters) parameter_ids_.insert(parameter->id());
  detail::name_state(rate_, "optimizer.lr");
  set_lr(lr);
  require_not_negative("clip", clip);
}

double Optimizer::lr() const { return detail::peek<double>(rate_); }

void Optimizer::set_lr(double lr) {
  require_not_negative("lr", lr);
  rate_ = scalar(lr);
}

Tensor Optimizer::update(const Gradients& gradients, Site site) {
  for (const auto& [parameter, gradient] : gradients) {
    require(parameter_ids_.contains(parameter->id()),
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
  const Tensor shrink = clip_ > 0 ? minimum(clip_ / (norm + 1e-6), 1) : Tensor();
  for (const auto& [parameter, raw] : ready) {
    const Tensor value = widen(*parameter);
    Tensor gradient = in_dtype(raw, value.dtype());
    if (clip_ > 0) gradient = gradient * in_dtype(shrink, value.dtype());
    *parameter = in_dtype(step(*parameter, value, gradient, lr), parameter->dtype());
  }
  return norm;
}

AdamW::AdamW(const std::vector<Parameter*>& parameters, const AdamWOptions& options)
    : Optimizer(parameters, options.lr, options.clip), options_(options) {
  require_fraction("beta1", options.beta1);
  require_fraction("beta2", options.beta2);
  require_not_negative("eps", options.eps);
  require_not_negative("weight_decay", options.weight_decay);
  for (const Parameter* p : parameters) {
    moments_.emplace(p->id(), Moments{state_for(*p, "optimizer.steps", zeros({}, DType::f64)),
                                      zero_state(*p, "optimizer.mean"),
                                      zero_state(*p, "optimizer.mean_square")});
  }
}

Tensor AdamW::step(const Parameter& parameter, const Tensor& value, const Tensor& gradient,
                   const Tensor& lr) {
  auto& [steps, mean, mean_square] = moments_.at(parameter.id());
  // Recording these ops for each parameter would take longer than recording the model.
  const AdamWState next =
      assume_pure(adamw)(AdamWState{value, steps, mean, mean_square}, gradient, lr, options_.beta1,
                         options_.beta2, options_.eps, decay_rate(options_, value));
  steps = next.steps;
  mean = next.mean;
  mean_square = next.mean_square;
  return next.value;
}

SGD::SGD(const std::vector<Parameter*>& parameters, const SGDOptions& options)
    : Optimizer(parameters, options.lr, options.clip), options_(options) {
  require_not_negative("momentum", options.momentum);
  require_not_negative("weight_decay", options.weight_decay);
  for (const Parameter* p : parameters)
    velocities_.emplace(p->id(), zero_state(*p, "optimizer.velocity"));
}

Tensor SGD::step(const Parameter& parameter, const Tensor& value, const Tensor& gradient,
                 const Tensor& lr) {
  Buffer& velocity = velocities_.at(parameter.id());
  const double decay = decay_rate(options_, value);
  Tensor direction = decay > 0 ? gradient + decay * value : gradient;
  if (options_.momentum > 0) {
    direction = flushed(options_.momentum * velocity + direction);
    velocity = direction;
  }
  return value - astype(lr, value.dtype()) * direction;
}

}  // namespace gradatim

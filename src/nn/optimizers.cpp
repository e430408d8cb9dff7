// The update rules.
#include <gradatim/distances.h>
#include <gradatim/ops.h>
#include <gradatim/optimizers.h>

#include <algorithm>
#include <limits>

#include "nn/optimizer_options.h"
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

// An L2 penalty's part of the gradient.
Tensor with_penalty(const Tensor& gradient, const Tensor& value, double decay) {
  return decay > 0 ? gradient + decay * value : gradient;
}

Tensor with_momentum(Buffer& velocity, double momentum, const Tensor& direction) {
  if (momentum == 0) return direction;
  Tensor next = flushed(momentum * velocity + direction);
  velocity = next;
  return next;
}

// Brings the singular values of a matrix near 1, by a quintic Newton-Schulz iteration.
Tensor orthogonalized(const Tensor& matrix, int steps) {
  if (matrix.size(0) > matrix.size(1)) return transpose(orthogonalized(transpose(matrix), steps));
  Tensor x = matrix / maximum(norm(matrix), 1e-7);
  for (int i = 0; i < steps; ++i) {
    const Tensor gram = matmul(x, transpose(x));
    x = 3.4445 * x + matmul(-4.775 * gram + 2.0315 * matmul(gram, gram), x);
  }
  return x;
}

}  // namespace

AdamW::AdamW(const std::vector<Parameter*>& parameters, const AdamWOptions& options)
    : Optimizer(parameters,
                {options.lr, options.weight_decay, options.decay_vectors, options.clip}),
      options_(options) {
  require_fraction("beta1", options.beta1);
  require_fraction("beta2", options.beta2);
  require_not_negative("eps", options.eps);
  for (const Parameter* p : parameters) {
    moments_.emplace(p->id(), Moments{state_for(*p, "optimizer.steps", zeros({}, DType::f64)),
                                      zero_state(*p, "optimizer.mean"),
                                      zero_state(*p, "optimizer.mean_square")});
  }
}

Tensor AdamW::step(const Update& update) {
  auto& [steps, mean, mean_square] = moments_.at(update.id);
  // Recording these ops for each parameter would take longer than recording the model.
  const AdamWState next = assume_pure(adamw)(AdamWState{update.value, steps, mean, mean_square},
                                             update.gradient, update.lr, options_.beta1,
                                             options_.beta2, options_.eps, update.weight_decay);
  steps = next.steps;
  mean = next.mean;
  mean_square = next.mean_square;
  return next.value;
}

SGD::SGD(const std::vector<Parameter*>& parameters, const SGDOptions& options)
    : Optimizer(parameters,
                {options.lr, options.weight_decay, options.decay_vectors, options.clip}),
      options_(options) {
  require_not_negative("momentum", options.momentum);
  for (const Parameter* p : parameters)
    velocities_.emplace(p->id(), zero_state(*p, "optimizer.velocity"));
}

Tensor SGD::step(const Update& update) {
  const auto& [id, value, gradient, lr, decay] = update;
  const Tensor direction =
      with_momentum(velocities_.at(id), options_.momentum, with_penalty(gradient, value, decay));
  return value - astype(lr, value.dtype()) * direction;
}

RMSprop::RMSprop(const std::vector<Parameter*>& parameters, const RMSpropOptions& options)
    : Optimizer(parameters,
                {options.lr, options.weight_decay, options.decay_vectors, options.clip}),
      options_(options) {
  require_fraction("alpha", options.alpha);
  require_not_negative("eps", options.eps);
  require_not_negative("momentum", options.momentum);
  for (const Parameter* p : parameters) {
    moments_.emplace(
        p->id(), Moments{zero_state(*p, "optimizer.mean"), zero_state(*p, "optimizer.mean_square"),
                         zero_state(*p, "optimizer.velocity")});
  }
}

Tensor RMSprop::step(const Update& update) {
  auto& [mean, mean_square, velocity] = moments_.at(update.id);
  const Tensor gradient = with_penalty(update.gradient, update.value, update.weight_decay);
  const double alpha = options_.alpha;
  mean_square = zero_below(alpha * mean_square + (1 - alpha) * square(gradient),
                           std::min(least_normal(gradient.dtype()), options_.eps * options_.eps));
  Tensor variance = mean_square;
  if (options_.centered) {
    mean = flushed(mean + (1 - alpha) * (gradient - mean));
    // Rounding could make it negative.
    variance = relu(variance - square(mean));
  }
  const Tensor direction =
      with_momentum(velocity, options_.momentum, gradient / (sqrt(variance) + options_.eps));
  return update.value - astype(update.lr, gradient.dtype()) * direction;
}

Muon::Muon(const std::vector<Parameter*>& parameters, const MuonOptions& options)
    : Optimizer(parameters, {options.lr, options.weight_decay, true, options.clip}),
      options_(options) {
  require_fraction("momentum", options.momentum);
  require(options.ns_steps >= 0 && options.ns_steps < 100, "Muon's ns_steps is ", options.ns_steps,
          ", but must be from 0 to 99");
  for (const Parameter* p : parameters) {
    require(p->shape().size() == 2, "Muon takes only matrices, but a parameter is ", p->shape(),
            "; give the others to AdamW");
    means_.emplace(p->id(), zero_state(*p, "optimizer.momentum"));
  }
}

Tensor Muon::step(const Update& update) {
  const auto& [id, value, gradient, lr, decay] = update;
  Buffer& mean = means_.at(id);
  const double momentum = options_.momentum;
  mean = flushed(mean + (1 - momentum) * (gradient - mean));
  const Tensor direction =
      options_.nesterov ? gradient + momentum * (mean - gradient) : mean.value();
  const auto rows = static_cast<double>(value.size(0));
  const auto columns = static_cast<double>(value.size(1));
  const double scale = options_.match_rms_adamw ? 0.2 * std::sqrt(std::max(rows, columns))
                                                : std::sqrt(std::max(1.0, rows / columns));
  return value * astype(1 - lr * decay, value.dtype()) -
         astype(lr * scale, value.dtype()) * orthogonalized(direction, options_.ns_steps);
}

}  // namespace gradatim

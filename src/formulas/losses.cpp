#include <gradatim/autodiff.h>
#include <gradatim/compiler.h>
#include <gradatim/losses.h>

#include <cmath>

#include "base/dtype.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

// Applies `each` to the prediction and the target in f32 or f64, and reduces what it gives.
Tensor loss(std::string_view name, const Input& prediction, const Tensor& target,
            Reduction reduction, const std::function<Tensor(const Tensor&, const Tensor&)>& each) {
  const Call call(name, prediction.site);
  if (prediction.shape() != target.shape()) {
    reject("the prediction is {} and the target is {}; reshape one, so that their shapes are equal",
           describe(prediction), describe(target));
  }
  const DType dtype = floating_dtype(promote(prediction.dtype(), target.dtype()));
  const DType wide = compute_dtype(dtype);
  const Tensor losses = each(converted(prediction, wide), converted(target, wide));
  if (reduction == Reduction::none) return converted(losses, dtype);
  return converted(reduction == Reduction::sum ? sum(losses) : mean(losses), dtype);
}

Tensor huber(const Tensor& error, double delta) {
  if (!std::isfinite(delta) || delta <= 0) reject("the threshold {} must be positive", delta);
  return where(abs(error) < delta, square(error) / 2, delta * (abs(error) - delta / 2));
}

// log(p), but at least -100. Its slope is at most 1e12 and never 0, so that a prediction which has
// saturated at the wrong end still gets a gradient, as in PyTorch.
Tensor bounded_log(const Tensor& p) {
  constexpr double kLeast = 1e-12;
  const Tensor is_tiny = p < kLeast;
  const Tensor fixed = stop_gradient(p);
  return where(is_tiny, maximum(log(fixed), -100) + (p - fixed) / kLeast,
               log(where(is_tiny, 1, p)));
}

}  // namespace

Tensor mse_loss(const Input& prediction, const Tensor& target, Reduction reduction) {
  return loss("mse_loss", prediction, target, reduction,
              [](const Tensor& x, const Tensor& y) { return square(x - y); });
}

Tensor l1_loss(const Input& prediction, const Tensor& target, Reduction reduction) {
  return loss("l1_loss", prediction, target, reduction,
              [](const Tensor& x, const Tensor& y) { return abs(x - y); });
}

Tensor huber_loss(const Input& prediction, const Tensor& target, double delta,
                  Reduction reduction) {
  return loss("huber_loss", prediction, target, reduction,
              [&](const Tensor& x, const Tensor& y) { return huber(x - y, delta); });
}

Tensor smooth_l1_loss(const Input& prediction, const Tensor& target, double beta,
                      Reduction reduction) {
  const auto each = [&](const Tensor& x, const Tensor& y) {
    return beta == 0 ? abs(x - y) : huber(x - y, beta) / beta;
  };
  return loss("smooth_l1_loss", prediction, target, reduction, each);
}

Tensor binary_cross_entropy(const Input& probabilities, const Tensor& target, Reduction reduction) {
  const auto each = [](const Tensor& p, const Tensor& y) {
    const Tensor is_at_most_one = p <= 1;
    check((p >= 0) & is_at_most_one,
          "binary_cross_entropy takes probabilities; for logits, use "
          "binary_cross_entropy_with_logits");
    return -(y * bounded_log(p) + (1 - y) * bounded_log(1 - p));
  };
  return loss("binary_cross_entropy", probabilities, target, reduction, each);
}

Tensor binary_cross_entropy_with_logits(const Input& logits, const Tensor& target,
                                        const Tensor& positive_weight, Reduction reduction) {
  const auto each = [&](const Tensor& x, const Tensor& y) {
    const Tensor positives =
        positive_weight.defined() ? y * broadcast_to(positive_weight, x.shape()) : y;
    return positives * softplus(-x) + (1 - y) * softplus(x);
  };
  return loss("binary_cross_entropy_with_logits", logits, target, reduction, each);
}

Tensor nll_loss(const Input& log_probabilities, const Tensor& labels, Reduction reduction,
                std::int64_t ignore_index) {
  const Call call("nll_loss", log_probabilities.site);
  if (log_probabilities.rank() == 0 || labels.shape() != leading(log_probabilities.shape(), 1) ||
      !is_integer(labels.dtype())) {
    reject("the labels {} must be integers, shaped like {} without its last axis", describe(labels),
           describe(log_probabilities));
  }
  const Tensor wide = converted(labels, DType::i64);
  const Tensor counted = wide != ignore_index;
  const Tensor picked =
      gather(widened_floating(log_probabilities), -1, unsqueeze(where(counted, wide, 0), -1));
  Tensor losses = where(counted, -squeeze(picked, -1), 0);
  if (reduction != Reduction::none) losses = sum(losses);
  if (reduction == Reduction::mean) losses /= sum(counted);
  return converted(losses, log_probabilities.dtype());
}

Tensor kl_div(const Input& log_probabilities, const Tensor& target, Reduction reduction) {
  const auto each = [](const Tensor& x, const Tensor& y) {
    const Tensor is_zero = y == 0;
    return sum(y * where(is_zero, 0, log(where(is_zero, 1, y)) - x), -1);
  };
  return loss("kl_div", log_probabilities, target, reduction, each);
}

}  // namespace gradatim

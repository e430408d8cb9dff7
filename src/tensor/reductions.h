#pragma once

#include <gradatim/ops.h>

#include <limits>

namespace gradatim::detail {

// What to subtract from `x` so that exp cannot overflow: its maximum over `axes`, which stay, with
// no gradient. It is 0 where there is no finite maximum, so that infinities make no NaN.
Tensor exp_shift(const Tensor& x, const Axes& axes);

// For f32 and f64.
constexpr double least_normal(DType dtype) {
  return dtype == DType::f64 ? std::numeric_limits<double>::min()
                             : std::numeric_limits<float>::min();
}

// Of scores less their maximum, one below this gives a softmax weight of 0. Beside the largest
// weight, which is 1, no sum could show it. Times a small gradient it would be subnormal, and many
// processors multiply those a hundred times more slowly.
constexpr double negligible_score(DType dtype) { return dtype == DType::f64 ? -650 : -60; }

// exp(scores), with 0 for the scores below `cutoff`. That defaults to `negligible_score`.
Tensor exp_weights(const Tensor& scores, std::optional<double> cutoff = {});

}  // namespace gradatim::detail

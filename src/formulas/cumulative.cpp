// Each pass combines an element with the one at twice the distance of the pass before.
#include <gradatim/autodiff.h>
#include <gradatim/cumulative.h>
#include <gradatim/ops.h>

#include <limits>

#include "base/dtype.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

using Combine = Tensor (*)(const Operand&, const Operand&);

// `combine` is associative.
Tensor running(Tensor x, int axis, Combine combine) {
  const std::int64_t extent = x.size(axis);
  for (std::int64_t distance = 1; distance < extent; distance *= 2) {
    const Tensor earlier = strided(x, axis, 0, extent - distance);
    const Tensor combined = combine(earlier, strided(x, axis, distance, extent - distance));
    x = concat({strided(x, axis, 0, distance), combined}, axis);
  }
  return x;
}

RunningExtremes running_extremes(std::string_view name, const Input& x, int axis, Combine pick) {
  const Call call(name, x.site);
  axis = checked_axis(x, axis);
  const Tensor wide = stop_gradient(widened(x));
  const Tensor is_equal = wide == running(wide, axis, pick);
  const Tensor is_record = is_equal | isnan(wide);
  const Tensor indices = running(where(is_record, iota(x.shape(), axis), 0), axis, maximum);
  return {gather(x, axis, indices), indices};
}

}  // namespace

Tensor cumprod(const Input& x, int axis) {
  const Call call("cumprod", x.site);
  axis = checked_axis(x, axis);
  // A product of some neighbours may be out of range in f32 though no result is.
  const DType wide = is_floating(x.dtype()) ? DType::f64 : DType::i64;
  const Tensor products = running(converted(x, wide), axis, operator*);
  return distinct(converted(products, is_floating(x.dtype()) ? x.dtype() : wide), x);
}

Tensor logcumsumexp(const Input& x, int axis) {
  const Call call("logcumsumexp", x.site);
  axis = checked_axis(x, axis);
  const DType dtype = floating_dtype(x.dtype());
  const Tensor wide = converted(x, compute_dtype(dtype));
  // Each sum is scaled by the largest of its own terms. That stays finite, so that infinite terms
  // make no NaN.
  const double most =
      dtype == DType::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  const Tensor shifts = clamp(running(stop_gradient(wide), axis, maximum), -most, most);
  Tensor sums = exp(wide - shifts);
  const std::int64_t extent = x.size(axis);
  for (std::int64_t distance = 1; distance < extent; distance *= 2) {
    const std::int64_t count = extent - distance;
    const Tensor earlier_shifts = strided(shifts, axis, 0, count);
    const Tensor scale = exp(earlier_shifts - strided(shifts, axis, distance, count));
    sums = sums + pad(strided(sums, axis, 0, count) * scale, axis, distance, 0);
  }
  // A sum is 0 where all its terms are -inf, and passes no gradient on.
  const Tensor is_empty = sums == 0;
  const Tensor logs = log(where(is_empty, 1, sums)) + shifts;
  return converted(where(is_empty, -std::numeric_limits<double>::infinity(), logs), dtype);
}

RunningExtremes cummax(const Input& x, int axis) {
  return running_extremes("cummax", x, axis, maximum);
}

RunningExtremes cummin(const Input& x, int axis) {
  return running_extremes("cummin", x, axis, minimum);
}

}  // namespace gradatim

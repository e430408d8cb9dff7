#include <gradatim/trigonometry.h>

#include <cmath>
#include <numbers>

#include "formulas/pointwise.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

// From here on, exp(-x) is lost in the rounding of exp(x).
constexpr double kOneSided = 20;

// sqrt(1 - x^2). As two roots, its derivative at either end is infinite and not NaN.
Tensor other_leg(const Tensor& x) {
  const Tensor below = sqrt(1 - x);
  return below * sqrt(1 + x);
}

// exp(x) / 2, which stays finite a little further than exp does.
Tensor half_exp(const Tensor& x) { return exp(x - 1) * (std::numbers::e / 2); }

Tensor small_sinh(const Tensor& x) {
  const Tensor rising = expm1(x);
  return (rising - expm1(-x)) / 2;
}

}  // namespace

Tensor tan(const Input& x) {
  return in_compute_dtype("tan", x, [](const Tensor& v) {
    const Tensor sine = sin(v);
    return sine / cos(v);
  });
}

Tensor asin(const Input& x) {
  return in_compute_dtype("asin", x, [](const Tensor& v) { return atan2(v, other_leg(v)); });
}

Tensor acos(const Input& x) {
  return in_compute_dtype("acos", x, [](const Tensor& v) { return atan2(other_leg(v), v); });
}

Tensor atan(const Input& x) {
  return in_compute_dtype("atan", x, [](const Tensor& v) { return atan2(v, 1); });
}

Tensor atan2(const Operand& y, const Operand& x) { return arithmetic(ir::OpKind::atan2, y, x); }

Tensor hypot(const Input& x, const Tensor& y) {
  const Call call("hypot", x.site);
  const DType dtype = floating_dtype(Promotion().add(Tensor(x)).add(y).dtype());
  const Tensor a = converted(x, compute_dtype(dtype));
  const Tensor b = converted(y, compute_dtype(dtype));
  const Tensor size_a = abs(a);
  const Tensor size_b = abs(b);
  const Tensor larger = maximum(size_a, size_b);

  // A power of two, which rounds nothing, brings the squares into range.
  const double limit = dtype == DType::f64 ? 0x1p400 : 0x1p40;
  const double step = dtype == DType::f64 ? 0x1p700 : 0x1p90;
  Tensor scale = constant(type_of(larger), 1);
  scale = where(larger > limit, 1 / step, scale);
  scale = where(larger < 1 / limit, step, scale);
  const Tensor first_square = square(a * scale);
  const Tensor length = sqrt(first_square + square(b * scale)) / scale;

  // An infinite side wins over NaN.
  const Tensor is_infinite = size_a == HUGE_VAL;
  return converted(where(is_infinite | (size_b == HUGE_VAL), HUGE_VAL, length), dtype);
}

Tensor sinh(const Input& x) {
  return in_compute_dtype("sinh", x, [](const Tensor& v) {
    const Tensor size = magnitude(v);
    const Tensor is_far = size > kOneSided;
    const Tensor near = small_sinh(where(is_far, 0, v));
    const Tensor far = half_exp(where(is_far, size, 1));
    const Tensor is_negative = v < 0;
    return where(is_far, where(is_negative, -far, far), near);
  });
}

Tensor cosh(const Input& x) {
  return in_compute_dtype("cosh", x, [](const Tensor& v) {
    const Tensor size = magnitude(v);
    const Tensor is_far = size > kOneSided;
    // The derivative of a sum of two exponentials would cancel near 0.
    const Tensor near = 1 + 2 * square(small_sinh(where(is_far, 0, v) / 2));
    return where(is_far, half_exp(where(is_far, size, 1)), near);
  });
}

Tensor asinh(const Input& x) {
  return in_compute_dtype("asinh", x, [](const Tensor& v) {
    const Tensor size = magnitude(v);
    const Tensor is_far = size > 1e8;
    const Tensor small = where(is_far, 0, size);
    const Tensor squared = square(small);
    const Tensor near = log1p(small + squared / (1 + sqrt(1 + squared)));
    const Tensor y = where(is_far, log(where(is_far, size, 1)) + std::numbers::ln2, near);
    const Tensor is_negative = v < 0;
    return where(is_negative, -y, y);
  });
}

Tensor acosh(const Input& x) {
  return in_compute_dtype("acosh", x, [](const Tensor& v) {
    const Tensor is_far = v > 1e8;
    // Near 1, the argument of a plain logarithm would round away most of the result.
    const Tensor excess = where(is_far, 1, v - 1);
    const Tensor root = sqrt(excess);
    const Tensor near = log1p(excess + root * sqrt(excess + 2));
    return where(is_far, log(where(is_far, v, 1)) + std::numbers::ln2, near);
  });
}

Tensor atanh(const Input& x) {
  return in_compute_dtype("atanh", x, [](const Tensor& v) {
    const Tensor rising = log1p(v);
    return (rising - log1p(-v)) / 2;
  });
}

}  // namespace gradatim

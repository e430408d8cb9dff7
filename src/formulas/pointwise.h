// What the formulas of pointwise functions share.
//
// A formula with several branches gives each one only arguments that it can take. Otherwise the
// branch that is not chosen could have an infinite derivative, and zero times that is NaN.
#pragma once

#include <gradatim/ops.h>

#include <functional>
#include <span>

namespace gradatim::detail {

using Formula = std::function<Tensor(const Tensor&)>;

// The public op `name`: `formula` of `x` in f32 or f64, rounded once. Integers give f32.
Tensor in_compute_dtype(std::string_view name, const Input& x, const Formula& formula);
// The same, always in f64.
Tensor in_f64(std::string_view name, const Input& x, const Formula& formula);

// Lowest degree first.
Tensor polynomial(const Tensor& x, std::span<const double> coefficients);

// |x|, but with a slope of 1 at 0, where `abs` has none.
Tensor magnitude(const Tensor& x);

}  // namespace gradatim::detail

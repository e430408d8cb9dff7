// What the formulas of pointwise functions share.
//
// A formula with several branches gives each one only arguments that it can take. Otherwise the
// branch that is not chosen could have an infinite derivative, and zero times that is NaN.
#pragma once

#include <gradatim/ops.h>

#include <span>

#include "tensor/promotion.h"

namespace gradatim::detail {

// As `in_compute_dtype`, but always in f64.
Tensor in_f64(std::string_view name, const Input& x, const Formula& formula);

// Lowest degree first.
Tensor polynomial(const Tensor& x, std::span<const double> coefficients);

// |x|, but with a slope of 1 at 0, where `abs` has none.
Tensor magnitude(const Tensor& x);

}  // namespace gradatim::detail

// The special functions that probability distributions need. They compute in f64 whatever the
// dtype, and integers give f32.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

// The logarithm of the gamma function's absolute value.
Tensor lgamma(const Input& x);
// The derivative of lgamma.
Tensor digamma(const Input& x);
// The derivative of digamma of that order, which is from 0 to 100.
Tensor polygamma(int order, const Input& x);

// 1 - erf(x), which does not cancel.
Tensor erfc(const Input& x);
// exp(x^2) erfc(x), which does not underflow.
Tensor erfcx(const Input& x);
Tensor erfinv(const Input& x);
// The logarithm of the standard normal distribution function.
Tensor log_ndtr(const Input& x);
// The inverse of the standard normal distribution function.
Tensor ndtri(const Input& p);

// The modified Bessel functions of the first kind, of orders 0 and 1.
Tensor i0(const Input& x);
Tensor i1(const Input& x);
// The same times exp(-|x|), which does not overflow.
Tensor i0e(const Input& x);
Tensor i1e(const Input& x);

}  // namespace gradatim

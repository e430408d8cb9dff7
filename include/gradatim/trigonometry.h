// Trigonometry beyond sin, cos and tanh. Integers give f32. No step on the way overflows unless the
// result does.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

Tensor tan(const Input& x);
Tensor asin(const Input& x);
Tensor acos(const Input& x);
Tensor atan(const Input& x);
// The angle of the point (x, y), from -pi to pi.
Tensor atan2(const Operand& y, const Operand& x);
// The distance of the point (x, y) from the origin.
Tensor hypot(const Input& x, const Tensor& y);

Tensor sinh(const Input& x);
Tensor cosh(const Input& x);
Tensor asinh(const Input& x);
Tensor acosh(const Input& x);
Tensor atanh(const Input& x);

}  // namespace gradatim

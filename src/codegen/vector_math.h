// Elementary functions of f32 and f64 lanes, without branches. They treat zeros, infinities, NaN
// and subnormals as C's do. docs/internals/numerics.md lists their errors.
#pragma once

#include <span>

#include "codegen/lanes.h"

namespace gradatim::codegen {

// By Horner's rule. The coefficients start at degree 0.
Lanes polynomial(Lanes x, std::span<const double> coefficients);

Lanes exp(Lanes x);
Lanes expm1(Lanes x);
Lanes log(Lanes x);
Lanes log1p(Lanes x);
Lanes tanh(Lanes x);
Lanes sigmoid(Lanes x);
Lanes atan2(Lanes y, Lanes x);

// On f64, these call the C library lane by lane.
Lanes erf(Lanes x);
Lanes sin(Lanes x);
Lanes cos(Lanes x);
Lanes pow(Lanes x, Lanes y);

}  // namespace gradatim::codegen

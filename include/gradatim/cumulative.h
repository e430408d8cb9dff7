// Running products, extremes and sums of exponentials. Each includes the element at its own
// position, and takes log2(extent) passes over the tensor.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

// Its gradient divides by nothing, and so is right at zeros. Integers and booleans give i64.
Tensor cumprod(const Input& x, int axis);
// log(cumsum(exp(x))), which does not overflow.
Tensor logcumsumexp(const Input& x, int axis);

struct RunningExtremes {
  Tensor values;
  // i64: the position of each value along the axis. Of equal ones, the last.
  Tensor indices;
};

// NaN wins.
RunningExtremes cummax(const Input& x, int axis);
RunningExtremes cummin(const Input& x, int axis);

}  // namespace gradatim

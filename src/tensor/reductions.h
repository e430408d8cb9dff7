#pragma once

#include <gradatim/ops.h>

namespace gradatim::detail {

// What to subtract from `x` so that exp cannot overflow: its maximum over `axes`, which stay, with
// no gradient. It is 0 where there is no finite maximum, so that infinities make no NaN.
Tensor exp_shift(const Tensor& x, const Axes& axes);

}  // namespace gradatim::detail

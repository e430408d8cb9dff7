// The composite behind `interpolate`:
//
//   "resample" (x, positions[tap, output], weights[tap, output]) [axis]
//
// Along the axis, each output is the sum over the taps of a weight times an element of x. Positions
// are floating-point, and are truncated and clamped to the axis.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim::detail {

// All three have one dtype, and the axis is a spatial one.
Tensor resample(const Tensor& x, const Tensor& positions, const Tensor& weights, std::int64_t axis);

}  // namespace gradatim::detail

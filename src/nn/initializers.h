#pragma once

#include <gradatim/ops.h>

#include <cmath>

namespace gradatim::nn {

inline Tensor uniform_within(double bound, const Shape& shape) {
  return rand(shape) * (2 * bound) - bound;
}

// PyTorch's default bound for the weights of a unit that has so many inputs.
inline double bound_for(std::int64_t fan_in) {
  return fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
}

}  // namespace gradatim::nn

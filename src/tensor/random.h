#pragma once

#include <gradatim/tensor.h>

namespace gradatim::detail {

// The key for one draw. It advances the thread's generator, which is state like any other.
Tensor next_key();

// Rejects a dropout probability outside [0, 1].
void check_probability(double p);

// Dropout of an f32 or f64 tensor, as a pure function of the key.
Tensor drop(const Tensor& x, double p, const Tensor& key);

}  // namespace gradatim::detail

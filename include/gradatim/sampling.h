// Random choices. They draw from the thread's generator, as `rand` does.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

// i64: 0, ..., count - 1 in a random order.
Tensor randperm(std::int64_t count, Site site = Site::current());

// i64[..., count]: positions on the last axis of `weights`, drawn in proportion to them. Without
// replacement no position comes twice, and those of weight 0 come only when no other is left. The
// step fails if a weight is negative or not finite, or if a row has only zeros.
Tensor multinomial(const Input& weights, std::int64_t count, bool replacement = false);

}  // namespace gradatim

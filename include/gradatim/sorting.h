// Sorting along an axis. Equal elements keep their order, and NaN is the largest.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

struct Sorted {
  // They have gradients.
  Tensor values;
  // i64: where along the axis each value came from.
  Tensor indices;
};

Sorted sort(const Input& x, int axis = -1, bool descending = false);
Tensor argsort(const Input& x, int axis = -1, bool descending = false);
// The `k` largest elements, largest first, or else the `k` smallest, smallest first.
Sorted topk(const Input& x, std::int64_t k, int axis = -1, bool largest = true);

}  // namespace gradatim

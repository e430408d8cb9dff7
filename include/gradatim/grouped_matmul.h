// Matrix products over groups whose sizes are data, as the experts of a mixture need.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim {

// A product for each group. `offsets` holds integers: where each group ends along the axis that is
// shared out. One program serves any offsets. The ranks of `a` and `b` say which axis that is:
//
//   a[m, k]          b[groups, k, n]  -> [m, n]          rows: each meets its group's matrix
//   a[groups, m, k]  b[k, n]          -> [m, n]          columns, likewise
//   a[m, k]          b[k, n]          -> [groups, m, n]  depth: each group sums its part of k
//
// What lies past the last offset is in no group: it adds nothing, and its results are 0. Offsets
// that decrease, or lie outside the axis, fail as a `check` does.
Tensor grouped_matmul(const Input& a, const Tensor& b, const Tensor& offsets);

}  // namespace gradatim

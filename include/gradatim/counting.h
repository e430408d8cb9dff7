// Finding the bins that values fall in, and counting them.
#pragma once

#include <gradatim/ops.h>

namespace gradatim {

// Whether a value goes before or after the entries that equal it.
enum class Side : std::uint8_t { left, right };

// i64: for each value, the position in `sorted` at which it could be inserted, found by bisection.
// `sorted` ascends along its last axis. It is a vector, or has the leading axes of `values`.
Tensor searchsorted(const Input& sorted, const Tensor& values, Side side = Side::left);

// [length]: how often each of 0, ..., length - 1 occurs in `x`, as i64, or else the sum of its
// `weights`, which have the shape of `x`. Any other value is an index out of range.
Tensor bincount(const Input& x, std::int64_t length, const Tensor& weights = {});

// i64[bins]: how many elements lie in each of so many equal parts of [low, high]. A part holds its
// lower end, and the last its upper end too. NaN and what lies outside are not counted. The step
// fails unless the ends are finite and `low` is less than `high`.
Tensor histogram(const Input& x, std::int64_t bins, const Operand& low, const Operand& high);

// i64. NaN counts.
Tensor count_nonzero(const Input& x, const Axes& axes = {}, bool keep_dims = false);

}  // namespace gradatim

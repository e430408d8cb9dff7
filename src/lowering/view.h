// Where the elements of a value lie.
#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"
#include "lowering/address.h"
#include "lowering/loops.h"

namespace gradatim::lowering {

struct View {
  Address address;
  ir::Type type;
  // In bytes.
  Strides strides;

  // Row-major, with no gaps.
  static View dense(Address address, ir::Type type);
  // An i64 that is in no memory: each element is `first` plus its position times the strides.
  static View counter(Shape shape, Strides strides, std::int64_t first = 0);

  std::int64_t element_bytes() const { return static_cast<std::int64_t>(size_of(type.dtype)); }
  bool is_dense() const;
  // A broadcast element counts once.
  std::int64_t distinct_bytes() const;
  // Whether every element is at the same place in both.
  bool coincides_with(const View& other) const;
  // False only if they share no byte.
  bool may_overlap(const View& other) const;

  View broadcast(const Shape& shape) const;
  View transposed(const ir::Integers& order) const;
  View sliced(std::int64_t axis, std::int64_t start, std::int64_t size, std::int64_t step) const;
  // `count` chunks of an axis from position `start`, on a new axis before it.
  View in_chunks(int axis, std::int64_t start, std::int64_t count, std::int64_t length) const;
  // One position on the first axis, which is dropped.
  View row(std::int64_t position) const;
  // Nothing if no strides can describe the result.
  std::optional<View> reshaped(const Shape& shape) const;
};

// One loop for each axis of `shape`, to which the views broadcast.
Loops loops_over(const Shape& shape, std::span<const View> views);

// A walk over the rows of an operand and of a result, which match on all axes but one.
struct Rows {
  Loops rows;
  // It has the operand's extent.
  Loop along;
};
Rows rows_along(int axis, const View& operand, const View& result);

}  // namespace gradatim::lowering

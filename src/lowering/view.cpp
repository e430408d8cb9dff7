#include "lowering/view.h"

#include <algorithm>

namespace gradatim::lowering {
namespace {

// Offsets in a buffer, from the first byte to the one after the last.
struct Span {
  std::int64_t begin, end;
};

// With a period, it leaves out the axes whose steps are whole periods.
Span span_of(const View& view, std::int64_t period = 0) {
  Span span{view.address.offset, view.address.offset + view.element_bytes()};
  for (int axis = 0; axis < view.type.rank(); ++axis) {
    if (period != 0 && view.strides[axis] % period == 0) continue;
    const std::int64_t reach = (view.type.shape[axis] - 1) * view.strides[axis];
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

}  // namespace

View View::dense(Address address, ir::Type type) {
  Strides strides = contiguous_strides(type.shape);
  for (std::int64_t& stride : strides) stride *= static_cast<std::int64_t>(size_of(type.dtype));
  return {address, std::move(type), std::move(strides)};
}

View View::counter(Shape shape, Strides strides, std::int64_t first) {
  return {{.offset = first}, {DType::i64, std::move(shape)}, std::move(strides)};
}

bool View::is_dense() const {
  std::int64_t stride = element_bytes();
  for (int axis = type.rank() - 1; axis >= 0; --axis) {
    if (type.shape[axis] > 1 && strides[axis] != stride) return false;
    stride *= type.shape[axis];
  }
  return true;
}

std::int64_t View::distinct_bytes() const {
  std::int64_t bytes = element_bytes();
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (strides[axis] != 0) bytes *= type.shape[axis];
  }
  return bytes;
}

bool View::coincides_with(const View& other) const {
  if (address.buffer != other.address.buffer || address.offset != other.address.offset ||
      type.shape != other.type.shape || size_of(type.dtype) != size_of(other.type.dtype)) {
    return false;
  }
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

bool View::may_overlap(const View& other) const {
  if (address.buffer != other.address.buffer || type.numel() == 0 || other.type.numel() == 0)
    return false;
  const Span mine = span_of(*this);
  const Span theirs = span_of(other);
  if (mine.end <= theirs.begin || theirs.end <= mine.begin) return false;
  // Columns of one matrix interleave, but take different parts of each row.
  return std::ranges::none_of(strides, [&](std::int64_t period) {
    if (period <= 0) return false;
    const Span a = span_of(*this, period);
    const Span b = span_of(other, period);
    const std::int64_t distance = ((b.begin - a.begin) % period + period) % period;
    return a.end - a.begin <= distance && distance + b.end - b.begin <= period;
  });
}

View View::broadcast(const Shape& shape) const {
  View view{address, {type.dtype, shape}, strides};
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

View View::transposed(const ir::Integers& order) const {
  View view = *this;
  for (int axis = 0; axis < type.rank(); ++axis) {
    view.type.shape[axis] = type.shape[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

View View::sliced(std::int64_t axis, std::int64_t start, std::int64_t size,
                  std::int64_t step) const {
  View view = *this;
  view.address.offset += start * strides[axis];
  view.type.shape[axis] = size;
  view.strides[axis] *= step;
  return view;
}

View View::in_chunks(int axis, std::int64_t start, std::int64_t count, std::int64_t length) const {
  const bool is_broadcast = type.shape[axis] == 1;
  View view = is_broadcast ? *this : sliced(axis, start, length, 1);
  view.type.shape.insert(view.type.shape.begin() + axis, is_broadcast ? 1 : count);
  view.strides.insert(view.strides.begin() + axis, view.strides[axis] * length);
  return view;
}

View View::row(std::int64_t position) const {
  View view = sliced(0, position, 1, 1);
  view.type.shape.erase(view.type.shape.begin());
  view.strides.erase(view.strides.begin());
  return view;
}

// The elements form runs of equal steps. Each new axis must divide what is left of a run.
std::optional<View> View::reshaped(const Shape& shape) const {
  if (type.numel() == 0) return dense(address, {type.dtype, shape});
  if (is_dense()) {
    View view = dense(address, {type.dtype, shape});
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) view.strides[axis] = 0;
    }
    return view;
  }
  Loops runs = coalesce(loops_over(type.shape, {this, 1}));
  View view{address, {type.dtype, shape}, Strides(shape.size())};
  for (int axis = view.type.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    Loop& run = runs.back();
    if (run.extent % shape[axis] != 0) return std::nullopt;
    view.strides[axis] = run.strides[0];
    run.strides[0] *= shape[axis];
    run.extent /= shape[axis];
    if (run.extent == 1) runs.pop_back();
  }
  return view;
}

Loops loops_over(const Shape& shape, std::span<const View> views) {
  Loops loops;
  loops.reserve(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Loop& loop = loops.emplace_back(Loop{.extent = shape[axis]});
    loop.strides.reserve(views.size());
    for (const View& view : views) {
      loop.strides.push_back(view.type.shape[axis] == 1 ? 0 : view.strides[axis]);
    }
  }
  return loops;
}

Rows rows_along(int axis, const View& operand, const View& result) {
  Loops rows;
  for (int i = 0; i < operand.type.rank(); ++i)
    rows.push_back({operand.type.shape[i], {operand.strides[i], result.strides[i]}});
  Loop along = rows[axis];
  rows.erase(rows.begin() + axis);
  return {coalesce(rows), std::move(along)};
}

}  // namespace gradatim::lowering

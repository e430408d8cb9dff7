#include <gradatim/ops.h>

#include <algorithm>
#include <numeric>

#include "tensor/primitives.h"

namespace gradatim {

using namespace detail;
using ir::OpKind;

namespace {

// A bound of a Python slice.
std::int64_t clamped(std::int64_t position, std::int64_t extent) {
  return std::clamp<std::int64_t>(position < 0 ? position + extent : position, 0, extent);
}

}  // namespace

Tensor reshape(const Input& x, Shape shape) {
  const Call call("reshape", x.site);
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) {
    const int axis = static_cast<int>(open - shape.begin());
    const bool once = std::ranges::count(shape, -1) == 1;
    const std::int64_t known = once ? numel(checked_shape(with_extent(shape, axis, 1))) : 0;
    if (known == 0 || x.numel() % known != 0) {
      reject("cannot work out the -1 to make {} into {}", describe(x), to_string(shape));
    }
    *open = x.numel() / known;
  }
  if (numel(checked_shape(shape)) != x.numel()) {
    reject("{} has {} elements, but {} has {}", describe(x), x.numel(), to_string(shape),
           numel(shape));
  }
  return distinct(reshaped(x, shape), x);
}

Tensor broadcast_to(const Input& x, const Shape& shape) {
  const Call call("broadcast_to", x.site);
  return distinct(expanded(x, shape), x);
}

Tensor permute(const Input& x, const std::vector<int>& order) {
  const Call call("permute", x.site);
  ir::Integers axes;
  axes.reserve(order.size());
  for (const int axis : order) axes.push_back(checked_axis(x, axis));
  return record(OpKind::transpose, {x}, {{"order", std::move(axes)}});
}

Tensor transpose(const Input& x, int axis_a, int axis_b) {
  const Call call("transpose", x.site);
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  const int first = checked_axis(x, axis_a);
  const int second = checked_axis(x, axis_b);
  std::swap(order[first], order[second]);
  return permute(x, order);
}

Tensor squeeze(const Input& x, int axis) {
  const Call call("squeeze", x.site);
  if (x.size(axis) != 1) reject("axis {} of {} does not have extent 1", axis, describe(x));
  Shape shape = x.shape();
  shape.erase(shape.begin() + checked_axis(x, axis));
  return reshaped(x, shape);
}

Tensor unsqueeze(const Input& x, int axis) {
  const Call call("unsqueeze", x.site);
  Shape shape = x.shape();
  shape.insert(shape.begin() + checked_axis(x, axis, /*added=*/1), 1);
  return reshaped(x, shape);
}

Tensor flip(const Input& x, int axis) {
  const Call call("flip", x.site);
  const std::int64_t extent = x.size(axis);
  return strided(x, checked_axis(x, axis), extent - 1, extent, -1);
}

Tensor slice(const Input& x, int axis, std::int64_t start, std::int64_t stop, std::int64_t step) {
  const Call call("slice", x.site);
  if (step <= 0) reject("the step is {}, but must be positive; use flip to reverse an axis", step);
  const std::int64_t first = clamped(start, x.size(axis));
  const std::int64_t span = clamped(stop, x.size(axis)) - first;
  return strided(x, checked_axis(x, axis), first, span > 0 ? (span - 1) / step + 1 : 0, step);
}

Tensor select(const Input& x, int axis, std::int64_t index) {
  const Call call("select", x.site);
  const std::int64_t extent = x.size(axis);
  if (index < -extent || index >= extent) {
    reject("axis {} of {} has no position {}", axis, describe(x), index);
  }
  return squeeze(strided(x, checked_axis(x, axis), clamped(index, extent), 1), axis);
}

std::vector<Tensor> chunk(const Input& x, int parts, int axis) {
  const Call call("chunk", x.site);
  if (parts <= 0 || x.size(axis) % parts != 0) {
    reject("axis {} of {} does not divide into {} equal parts", axis, describe(x), parts);
  }
  const std::int64_t size = x.size(axis) / parts;
  std::vector<Tensor> chunks;
  chunks.reserve(parts);
  for (int i = 0; i < parts; ++i) {
    chunks.push_back(strided(x, checked_axis(x, axis), i * size, size));
  }
  return chunks;
}

}  // namespace gradatim

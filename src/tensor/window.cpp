#include "tensor/window.h"

#include <array>

#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

// Keeps the arithmetic on extents from overflowing.
constexpr std::int64_t kMaxSetting = std::int64_t{1} << 24;
// A body holds a slice for each position in the window.
constexpr std::int64_t kMaxWindowElements = 1 << 16;

}  // namespace

int spatial_axes(const Tensor& x) {
  if (x.rank() <= kFirstSpatialAxis)
    reject("the input is {}, but must be shaped [batch, channels, spatial axes...]", describe(x));
  return x.rank() - kFirstSpatialAxis;
}

void check_spatial_axes(const Tensor& x, int axes, std::string_view role) {
  constexpr std::array kNames{"length", "height, width", "depth, height, width"};
  if (x.rank() == kFirstSpatialAxis + axes) return;
  reject("the {} is {}, but must be shaped [{}, channels, {}]", role, describe(x),
         role == "input" ? "batch" : "out", kNames.at(axes - 1));
}

void check_has_positions(const Tensor& x) {
  if (numel(spatial_extents(x)) == 0) reject("the input {} has an empty spatial axis", describe(x));
}

Shape spatial_extents(const Tensor& x) {
  return {x.shape().begin() + kFirstSpatialAxis, x.shape().end()};
}

Tensor along_axis(const Tensor& values, const Tensor& x, int axis) {
  return reshaped(values, joined(values.shape(), Shape(x.rank() - axis - 1, 1)));
}

Tensor tap_numbers(std::int64_t taps) { return iota({taps, 1}, 0); }

ir::Integers checked_setting(std::string_view name, const Extents& extents, int axes,
                             std::int64_t least) {
  ir::Integers list = extents.list;
  if (list.size() != 1 && std::ssize(list) != axes)
    reject("the {} has {} numbers, for {} spatial axes", name, list.size(), axes);
  for (const std::int64_t value : list) {
    if (value < least || value > kMaxSetting)
      reject("the {} is {}, but must be from {} to {}", name, value, least, kMaxSetting);
  }
  list.resize(axes, extents.list.front());
  return list;
}

Window Window::of(const ir::Attributes& attributes) {
  return {attributes.integers("window"), attributes.integers("stride"),
          attributes.integers("padding"), attributes.integers("dilation"),
          attributes.integer("groups")};
}

std::int64_t Window::count(int axis, std::int64_t extent, bool ceil_mode) const {
  const std::int64_t room =
      extent + 2 * padding[axis] - span(axis) + (ceil_mode ? stride[axis] - 1 : 0);
  if (room < 0) {
    reject("the window spans {} elements, but the input has only {} and a padding of {}",
           span(axis), extent, padding[axis]);
  }
  const std::int64_t last = room / stride[axis];
  const bool starts_past_input = ceil_mode && last * stride[axis] >= extent + padding[axis];
  return starts_past_input ? last : last + 1;
}

Window Window::planar(int height_axis, int width_axis) const {
  const auto pick = [&](const ir::Integers& list, std::int64_t neutral) {
    return ir::Integers{height_axis < 0 ? neutral : list[height_axis],
                        width_axis < 0 ? neutral : list[width_axis]};
  };
  return {pick(size, 1), pick(stride, 1), pick(padding, 0), pick(dilation, 1), groups};
}

std::vector<Tensor> Window::taps_along(int axis, Tensor x, double fill) const {
  const int at = kFirstSpatialAxis + axis;
  const std::int64_t outputs = count(axis, x.size(at));
  if (padding[axis] > 0) x = pad(x, at, padding[axis], padding[axis], fill);
  std::vector<Tensor> found;
  for (std::int64_t i = 0; i < size[axis]; ++i)
    found.push_back(strided(x, at, i * dilation[axis], outputs, stride[axis]));
  return found;
}

std::vector<Tensor> Window::taps(Tensor x, double fill) const {
  for (const int axis : {0, 1}) {
    if (padding[axis] > 0) x = pad(x, kFirstSpatialAxis + axis, padding[axis], padding[axis], fill);
  }
  const Window unpadded{size, stride, {0, 0}, dilation};
  std::vector<Tensor> found;
  for (const Tensor& rows : unpadded.taps_along(0, x, fill)) {
    for (Tensor& tap : unpadded.taps_along(1, rows, fill)) found.push_back(std::move(tap));
  }
  return found;
}

Tensor Window::record(std::string name, std::vector<Tensor> operands,
                      const BodyFunction& body) const {
  // An error from the body would not name the caller's op.
  for (const int axis : {0, 1}) count(axis, operands[0].size(kFirstSpatialAxis + axis));
  if (numel(size) > kMaxWindowElements)
    reject("the window has {} elements, and the limit is {}", numel(size), kMaxWindowElements);
  ir::Attributes attributes = {{"dilation", dilation}, {"groups", groups}, {"name", name},
                               {"padding", padding},   {"stride", stride}, {"window", size}};
  return record_composite(std::move(operands), std::move(attributes), body)[0];
}

}  // namespace gradatim::detail

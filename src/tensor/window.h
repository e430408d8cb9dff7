// The sliding window of a convolution or a pooling, and the composites that hold one:
//
//   "convolution" (x[N,C,H,W], weight[O,C/groups,KH,KW]) [dilation, groups, padding, stride,
//   window] "max_pool", "avg_pool" (x[N,C,H,W]) [the same]
//
// They have two spatial axes. Ops with fewer or more reshape their operands to fit.
#pragma once

#include <gradatim/ops.h>

#include "tensor/composite.h"

namespace gradatim::detail {

// The batch and the channels come before it.
inline constexpr int kFirstSpatialAxis = 2;

// The number of spatial axes of `x`, which must have one.
int spatial_axes(const Tensor& x);
// Rejects `x` unless it has so many. `role` is "input" or "weight".
void check_spatial_axes(const Tensor& x, int axes, std::string_view role);
// Rejects `x` if a spatial axis is empty.
void check_has_positions(const Tensor& x);
Shape spatial_extents(const Tensor& x);

// `values`, shaped so that their last axis lines up with this axis of `x`.
Tensor along_axis(const Tensor& values, const Tensor& x, int axis);
// 0, ..., taps - 1 as a column, to add to a row of the windows' first positions.
Tensor tap_numbers(std::int64_t taps);

// A setting such as the stride, as one number for each axis.
ir::Integers checked_setting(std::string_view name, const Extents& extents, int axes,
                             std::int64_t least);

// Each list has a number for each spatial axis.
struct Window {
  ir::Integers size, stride, padding, dilation;
  std::int64_t groups = 1;

  // That of a composite.
  static Window of(const ir::Attributes& attributes);

  int axes() const { return static_cast<int>(size.size()); }
  std::int64_t span(int axis) const { return dilation[axis] * (size[axis] - 1) + 1; }
  // How many windows lie within `extent` elements and their padding. With `ceil_mode` one more may
  // reach past the end. Rejects an axis that has none.
  std::int64_t count(int axis, std::int64_t extent, bool ceil_mode = false) const;

  // A window for a composite, from two axes of this one. At an axis of -1 it takes single elements.
  Window planar(int height_axis, int width_axis) const;

  // For each position in the window along one axis, the element there for every output.
  std::vector<Tensor> taps_along(int axis, Tensor x, double fill) const;
  // The same over both axes of a planar window.
  std::vector<Tensor> taps(Tensor x, double fill) const;

  // Records a composite with this planar window.
  Tensor record(std::string name, std::vector<Tensor> operands, const BodyFunction& body) const;
};

}  // namespace gradatim::detail

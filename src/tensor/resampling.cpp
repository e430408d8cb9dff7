// Each output is a weighted sum of a few inputs, its taps. A product with a matrix of the weights
// would spread one infinite input over its whole axis, so the taps are gathered.
#include "tensor/resampling.h"

#include <gradatim/spatial.h>

#include <cmath>

#include "tensor/primitives.h"
#include "tensor/promotion.h"
#include "tensor/window.h"

namespace gradatim {

using namespace detail;

namespace {

// The slope of Keys' cubic at a distance of 1. PyTorch follows OpenCV, and with antialiasing
// Pillow.
constexpr double kCubicSlope = -0.75;
constexpr double kAntialiasedCubicSlope = -0.5;

// Both are [..., tap, output], and floating-point.
struct Taps {
  Tensor positions, weights;
};

// How far the filter reaches on each side.
int radius_of(Interpolation mode) { return mode == Interpolation::cubic ? 2 : 1; }

Tensor filter_weights(Interpolation mode, const Tensor& d, double slope) {
  if (mode == Interpolation::linear) return where(d > 1, 0, 1 - d);
  const Tensor inner = ((slope + 2) * d - (slope + 3)) * d * d + 1;
  const Tensor outer = (((d - 5) * d + 8) * d - 4) * slope;
  return where(d <= 1, inner, where(d >= 2, 0, outer));
}

// The neighbours of each point, some of which may lie outside the input.
Taps taps_around(const Tensor& points, Interpolation mode) {
  const int radius = radius_of(mode);
  const Tensor offsets = converted(tap_numbers(2 * radius) - (radius - 1), points.dtype());
  const Tensor below = floor(points);
  const Tensor fraction = points - below;
  // Unlike `abs`, this has a slope at a point that lies on an input.
  const Tensor distances = where(offsets > 0, offsets - fraction, fraction - offsets);
  return {below + offsets, filter_weights(mode, distances, kCubicSlope)};
}

Tensor indices_within(const Tensor& positions, std::int64_t extent) {
  return clamp(converted(positions, DType::i64), 0, extent - 1);
}

// ---- interpolate

// The resizing of one axis.
struct Resize {
  int axis;
  std::int64_t inputs, outputs;
  // From one output to the next, in inputs.
  double step;
};

Resize resize_of(const Tensor& x, int axis, std::int64_t outputs,
                 const InterpolateOptions& options) {
  const std::int64_t inputs = x.size(kFirstSpatialAxis + axis);
  const auto ratio = [](std::int64_t a, std::int64_t b) {
    return b > 0 ? static_cast<double>(a) / static_cast<double>(b) : 0;
  };
  // PyTorch's kernels for these modes copy an axis that keeps its size.
  const bool ignores_factor =
      outputs == inputs && (options.mode == Interpolation::linear || options.antialias);
  const double step = options.align_corners ? ratio(inputs - 1, outputs - 1)
                      : options.scale_factors.empty() || ignores_factor
                          ? ratio(inputs, outputs)
                          : 1 / options.scale_factors[axis];
  return {kFirstSpatialAxis + axis, inputs, outputs, step};
}

// In f32 whatever the dtype, since PyTorch's rounding decides which input is nearest.
Tensor nearest_along(const Tensor& x, const Resize& r, float offset) {
  const std::int64_t copies = r.outputs / r.inputs;
  bool repeats = copies * r.inputs == r.outputs;
  for (std::int64_t i = 0; repeats && i < r.outputs; ++i) {
    const float point = (static_cast<float>(i) + offset) * static_cast<float>(r.step);
    repeats = static_cast<std::int64_t>(point) == i / copies;
  }
  if (!repeats) {
    const Tensor points = (arange(r.outputs, DType::f32) + offset) * r.step;
    if (x.dtype() != DType::f32) return take(x, indices_within(points, r.inputs), r.axis);
    return resample(x, unsqueeze(points, 0), ones({1, r.outputs}, DType::f32), r.axis);
  }
  const Tensor apart = unsqueeze(x, r.axis + 1);
  return reshaped(expanded(apart, with_extent(apart.shape(), r.axis + 1, copies)),
                  with_extent(x.shape(), r.axis, r.outputs));
}

Taps plain_taps(const Resize& r, const InterpolateOptions& options, DType dtype) {
  const Tensor outputs = arange(r.outputs, dtype);
  const Tensor points = options.align_corners ? outputs * r.step : (outputs + 0.5) * r.step - 0.5;
  return taps_around(options.mode == Interpolation::linear ? maximum(points, 0) : points,
                     options.mode);
}

// The filter is as wide as a step, and is cut off at the ends of the axis.
Taps antialiased_taps(const Resize& r, Interpolation mode, DType dtype) {
  const double width = std::max(r.step, 1.0);
  const double reach = radius_of(mode) * width;
  const auto taps =
      static_cast<std::int64_t>(std::min(2 * std::ceil(reach) + 1, static_cast<double>(r.inputs)));
  const Tensor centres = (arange(r.outputs, dtype) + 0.5) * r.step;
  const Tensor end = minimum(floor(centres + (reach + 0.5)), r.inputs);
  const Tensor positions = maximum(floor(centres - (reach - 0.5)), 0) + tap_numbers(taps);
  const Tensor distances = abs(positions + 0.5 - centres) / width;
  const Tensor weights =
      where(positions < end, filter_weights(mode, distances, kAntialiasedCubicSlope), 0);
  const Tensor total = sum(weights, 0);
  return {minimum(positions, end - 1), weights / where(total == 0, 1, total)};
}

bool filters(Interpolation mode) {
  return mode == Interpolation::linear || mode == Interpolation::cubic;
}

Tensor resize_along(const Tensor& x, const Resize& r, const InterpolateOptions& options) {
  if (r.outputs == r.inputs && (r.step == 1 || r.inputs == 1)) return x;
  if (!filters(options.mode))
    return nearest_along(x, r, options.mode == Interpolation::nearest ? 0 : 0.5F);
  const Taps taps = options.antialias ? antialiased_taps(r, options.mode, x.dtype())
                                      : plain_taps(r, options, x.dtype());
  return resample(x, taps.positions, taps.weights, r.axis);
}

void check_options(const InterpolateOptions& options, int axes) {
  if ((options.align_corners || options.antialias) && !filters(options.mode))
    reject("align_corners and antialias need the linear or the cubic mode");
  if (!options.scale_factors.empty() && std::ssize(options.scale_factors) != axes)
    reject("there are {} scale factors, for {} spatial axes", options.scale_factors.size(), axes);
  for (const double factor : options.scale_factors) {
    if (!std::isfinite(factor) || factor <= 0)
      reject("a scale factor is {}, but must be positive and finite", factor);
  }
}

// ---- grid_sample

// Brings positions into the image, unless it is padded with zeros.
Tensor folded_into_image(Tensor positions, std::int64_t extent, const GridSampleOptions& options) {
  if (options.padding == GridPadding::zeros) return positions;
  const std::int64_t span = options.align_corners ? extent - 1 : extent;
  if (options.padding == GridPadding::reflection && span > 0) {
    const double edge = options.align_corners ? 0 : -0.5;
    // The remainder of a negative number would be rounded.
    const Tensor phase = remainder(abs(positions - edge), 2 * span);
    positions = where(phase < span, phase, 2 * span - phase) + edge;
  }
  // As in PyTorch, a position on the border has no gradient.
  return where(positions <= 0, 0, where(positions >= extent - 1, extent - 1, positions));
}

// For coordinates[batch, 1, point] on one axis.
Taps grid_taps(const Tensor& coordinates, std::int64_t extent, const GridSampleOptions& options) {
  const auto size = static_cast<double>(extent);
  const Tensor points = options.align_corners ? (coordinates + 1) * ((size - 1) / 2)
                                              : (coordinates + 1) * (size / 2) - 0.5;
  if (options.mode == Interpolation::cubic) {
    const Taps taps = taps_around(points, options.mode);
    return {folded_into_image(taps.positions, extent, options), taps.weights};
  }
  const Tensor inside = folded_into_image(points, extent, options);
  if (options.mode == Interpolation::linear) return taps_around(inside, options.mode);
  // The grid gets a gradient of zero.
  const Tensor nearest = round(inside);
  return {nearest, redirect_gradient(ones_like(nearest), nearest)};
}

}  // namespace

Tensor detail::resample(const Tensor& x, const Tensor& positions, const Tensor& weights,
                        std::int64_t axis) {
  const auto body = [at = static_cast<int>(axis)](const std::vector<Tensor>& operands) {
    const Tensor& image = operands[0];
    const Tensor values = take(image, indices_within(operands[1], image.size(at)), at);
    return std::vector{sum(values * along_axis(operands[2], image, at), at)};
  };
  return record_composite({x, positions, weights},
                          {{"axis", axis}, {"name", std::string("resample")}}, body)[0];
}

Tensor interpolate(const Input& x, const Extents& size, const InterpolateOptions& options) {
  const Call call("interpolate", x.site);
  const int axes = spatial_axes(x);
  const Shape outputs = checked_setting("size", size, axes, 1);
  check_has_positions(x);
  check_options(options, axes);
  if (options.mode == Interpolation::area) return adaptive_avg_pool(x, size);

  // Gathering along an inner axis moves short runs, so do that while the tensor is smallest.
  std::vector<Resize> shrinking;
  std::vector<Resize> growing;
  for (int axis = 0; axis < axes; ++axis) {
    const Resize r = resize_of(x, axis, outputs[axis], options);
    (r.outputs < r.inputs ? shrinking : growing).push_back(r);
  }
  Tensor y = filters(options.mode) ? widened_floating(x) : static_cast<const Tensor&>(x);
  for (const Resize& r : shrinking) y = resize_along(y, r, options);
  for (const Resize& r : std::views::reverse(growing)) y = resize_along(y, r, options);
  return distinct(converted(y, x.dtype()), x);
}

Tensor grid_sample(const Input& x, const Tensor& grid, const GridSampleOptions& options) {
  const Call call("grid_sample", x.site);
  const int axes = spatial_axes(x);
  check_has_positions(x);
  if (grid.rank() < 2 || grid.size(0) != x.size(0) || grid.size(-1) != axes) {
    reject("the grid is {}, but for the input {} must be shaped [{}, points..., {}]",
           describe(grid), describe(x), x.size(0), axes);
  }
  if (!filters(options.mode) && options.mode != Interpolation::nearest)
    reject("the mode must be nearest, linear or cubic");

  const std::int64_t batch = x.size(0);
  const Shape layout(grid.shape().begin() + 1, grid.shape().end() - 1);
  const std::int64_t points = numel(layout);
  const Tensor coordinates = reshaped(widened_floating(grid), {batch, 1, points, axes});
  // These are [batch, tap, point]. Each axis multiplies the taps by its own.
  Tensor indices = zeros({batch, 1, points}, DType::i64);
  Tensor weights = ones({batch, 1, points}, coordinates.dtype());
  Tensor is_inside = ones({batch, 1, points}, DType::boolean);
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t extent = x.size(kFirstSpatialAxis + axis);
    const Taps taps = grid_taps(select(coordinates, -1, axes - 1 - axis), extent, options);
    const Tensor positions = unsqueeze(taps.positions, 1);
    const Shape shape = {batch, indices.size(1) * taps.positions.size(1), points};
    indices = reshaped(unsqueeze(indices, 2) * extent + indices_within(positions, extent), shape);
    weights = reshaped(unsqueeze(weights, 2) * unsqueeze(taps.weights, 1), shape);
    is_inside = reshaped(unsqueeze(is_inside, 2) & (positions >= 0) & (positions < extent), shape);
  }

  const Shape planes = {batch, x.size(1)};
  const Tensor table = reshaped(widened_floating(x), joined(planes, {numel(spatial_extents(x))}));
  const Tensor values =
      reshaped(gather(table, 2, reshaped(indices, {batch, 1, indices.size(1) * points})),
               joined(planes, {indices.size(1), points}));
  const Tensor y = sum(where(unsqueeze(is_inside, 1), values, 0) * unsqueeze(weights, 1), 2);
  return converted(reshaped(y, joined(planes, layout)), promote(x.dtype(), grid.dtype()));
}

}  // namespace gradatim

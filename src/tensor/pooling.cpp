// A sum or a maximum over a box can be taken one axis at a time. The last axis goes first, so that
// of equal maxima the first in memory wins.
#include <gradatim/spatial.h>

#include <cmath>

#include "tensor/primitives.h"
#include "tensor/promotion.h"
#include "tensor/window.h"

namespace gradatim {

using namespace detail;

namespace {

// Past this, a reduction is as fast as a pooling composite, and compiles faster.
constexpr std::int64_t kSmallWindowElements = 64;

// ---- Windows of one size

Tensor max_of_images(const Tensor& images, const Window& window) {
  return window.record("max_pool", {images}, [&](const std::vector<Tensor>& operands) {
    Tensor best;
    for (const Tensor& x : window.taps(operands[0], -HUGE_VAL))
      best = best.defined() ? where((x > best) | isnan(x), x, best) : x;
    return std::vector{best};
  });
}

Tensor mean_of_images(const Tensor& images, const Window& window) {
  return window.record("avg_pool", {images}, [&](const std::vector<Tensor>& operands) {
    Tensor total;
    for (const Tensor& x : window.taps(operands[0], 0)) total = total.defined() ? total + x : x;
    return std::vector{total / numel(window.size)};
  });
}

Window pooling_window(const Tensor& x, const Extents& size, const MaxPoolOptions& options) {
  const int axes = spatial_axes(x);
  Window window{checked_setting("window", size, axes, 1),
                checked_setting("stride", options.stride.value_or(size), axes, 1),
                checked_setting("padding", options.padding, axes, 0),
                checked_setting("dilation", options.dilation, axes, 1)};
  for (int axis = 0; axis < axes; ++axis) {
    if (2 * window.padding[axis] > window.span(axis))
      reject("the padding must be at most half the window, so that each window holds an element");
  }
  return window;
}

// One composite pools the last two axes, and one more each earlier axis. `fill` is its padding.
Tensor pool_by_composites(Tensor x, const Window& window, bool ceil_mode, double fill,
                          Tensor (*pool_images)(const Tensor&, const Window&)) {
  const int axes = window.axes();
  for (int axis = 0; ceil_mode && axis < axes; ++axis) {
    const std::int64_t extent = x.size(kFirstSpatialAxis + axis);
    const std::int64_t last = (window.count(axis, extent, true) - 1) * window.stride[axis];
    const std::int64_t overhang = last + window.span(axis) - extent - 2 * window.padding[axis];
    if (overhang > 0) x = pad(x, kFirstSpatialAxis + axis, 0, overhang, fill);
  }
  if (axes == 1) return squeeze(pool_images(unsqueeze(x, 2), window.planar(-1, 0)), 2);

  for (int axis = axes - 2; axis >= 0; --axis) {
    const int at = kFirstSpatialAxis + axis;
    const bool pools_width = axis == axes - 2;
    Shape shape = x.shape();
    const Shape as_images = {shape[0], numel(Shape(shape.begin() + 1, shape.begin() + at)),
                             shape[at], numel(Shape(shape.begin() + at + 1, shape.end()))};
    x = pool_images(reshaped(x, as_images), window.planar(axis, pools_width ? axis + 1 : -1));
    shape[at] = x.size(2);
    if (pools_width) shape.back() = x.size(3);
    x = reshaped(x, shape);
  }
  return x;
}

// Where the windows start on one axis.
Tensor window_starts(const Window& window, int axis, std::int64_t count) {
  return arange(count) * window.stride[axis] - window.padding[axis];
}

Tensor average(const Tensor& x, const Extents& size, const AvgPoolOptions& options) {
  const Window window = pooling_window(x, size, {options.stride, options.padding});
  if (options.divisor == 0) reject("the divisor must not be zero");
  Tensor y = pool_by_composites(widened_floating(x), window, options.ceil_mode, 0, mean_of_images);
  if (options.divisor) {
    const auto elements = static_cast<double>(numel(window.size));
    return converted(y * (elements / static_cast<double>(*options.divisor)), x.dtype());
  }
  // The composites divide by the whole window, which at an edge may hold fewer elements that count.
  for (int axis = 0; axis < window.axes(); ++axis) {
    const int at = kFirstSpatialAxis + axis;
    const std::int64_t margin = options.count_include_pad ? window.padding[axis] : 0;
    if (!options.ceil_mode && margin == window.padding[axis]) continue;
    const Tensor starts = window_starts(window, axis, y.size(at));
    const Tensor counted =
        minimum(starts + window.size[axis], x.size(at) + margin) - maximum(starts, -margin);
    y = y * along_axis(window.size[axis] / converted(counted, y.dtype()), y, at);
  }
  return converted(y, x.dtype());
}

// ---- Windows given by their positions

// The windows on one axis, as the input's positions[tap, output]. A short window repeats its ends.
struct Spans {
  Tensor positions;
  // Whether they cut the axis into equal parts.
  bool is_partition = false;

  // `x` with the two axes of the positions in place of one.
  Tensor elements(const Tensor& x, int axis) const {
    if (!is_partition) return take(x, positions, axis);
    Shape parts = with_extent(x.shape(), axis, positions.size(0));
    parts.insert(parts.begin() + axis, positions.size(1));
    return transpose(reshaped(x, parts), axis, axis + 1);
  }
};

Spans sliding_spans(const Window& window, int axis, std::int64_t extent, bool ceil_mode) {
  const std::int64_t count = window.count(axis, extent, ceil_mode);
  const std::int64_t size = window.size[axis];
  const std::int64_t step = window.dilation[axis];
  const Tensor starts = window_starts(window, axis, count);
  const Tensor first = where(starts < 0, remainder(starts, step), starts);
  const Tensor last = extent - 1 - remainder(extent - 1 - starts, step);
  // The outer clamp is for a dilated window that holds nothing but padding.
  return {clamp(clamp(starts + tap_numbers(size) * step, first, last), 0, extent - 1),
          step == 1 && window.padding[axis] == 0 && window.stride[axis] == size &&
              count * size == extent};
}

struct AdaptiveSpans : Spans {
  AdaptiveSpans(std::int64_t extent, std::int64_t count) {
    // Rejects a product that would overflow below.
    checked_shape({extent, count});
    std::int64_t taps = 1;
    for (std::int64_t i = 0; i < count; ++i)
      taps = std::max(taps, ((i + 1) * extent + count - 1) / count - i * extent / count);
    const Tensor starts = floor_divide(arange(count) * extent, count);
    lengths = floor_divide((arange(count) + 1) * extent + (count - 1), count) - starts;
    positions = starts + minimum(tap_numbers(taps), lengths - 1);
    is_partition = count * taps == extent;
  }

  Tensor lengths;
};

// As in PyTorch, the first of equal values wins, and the last NaN.
Maxima find_maxima(const Tensor& x, const std::function<Spans(int axis)>& spans_of) {
  const Shape extents = spatial_extents(x);
  check_has_positions(x);
  Maxima found{x, expanded(reshaped(arange(numel(extents)), extents), x.shape())};
  for (int axis = spatial_axes(x) - 1; axis >= 0; --axis) {
    const int at = kFirstSpatialAxis + axis;
    const Spans spans = spans_of(axis);
    const Tensor values = spans.elements(widened(found.values), at);
    const Tensor positions = along_axis(spans.positions, x, at);
    const Tensor is_largest = values == amax(values, at, /*keep_dims=*/true);
    const Tensor first = amin(where(is_largest, positions, extents[axis]), at);
    const Tensor last_nan = amax(where(isnan(values), positions, -1), at);
    const Tensor winners = where(last_nan < 0, first, last_nan);
    found = {gather(found.values, at, winners), gather(found.indices, at, winners)};
  }
  return found;
}

Maxima sliding_maxima(const Tensor& x, const Window& window, bool ceil_mode) {
  const Shape extents = spatial_extents(x);
  Maxima found = find_maxima(
      x, [&](int axis) { return sliding_spans(window, axis, extents[axis], ceil_mode); });
  // A dilated window can step over the whole of a short axis.
  for (int axis = 0; axis < window.axes(); ++axis) {
    if (window.dilation[axis] <= extents[axis] || window.padding[axis] == 0) continue;
    const int at = kFirstSpatialAxis + axis;
    const Tensor starts = window_starts(window, axis, found.values.size(at));
    const Tensor is_empty = remainder(starts, window.dilation[axis]) >= extents[axis];
    const Tensor lowest = full({}, -HUGE_VAL, DType::f64);
    found.values = where(along_axis(is_empty, x, at), converted(lowest, x.dtype()), found.values);
  }
  return found;
}

Tensor largest(const Tensor& x, const Extents& size, const MaxPoolOptions& options) {
  const Window window = pooling_window(x, size, options);
  if (!is_floating(x.dtype()) || std::ranges::max(window.dilation) > 1)
    return sliding_maxima(x, window, options.ceil_mode).values;
  return converted(
      pool_by_composites(widened(x), window, options.ceil_mode, -HUGE_VAL, max_of_images),
      x.dtype());
}

Tensor plain_pool(std::string_view op, int axes, const Input& x, const Extents& window,
                  const PoolOptions& options) {
  const Call call(op, x.site);
  check_spatial_axes(x, axes, "input");
  const Tensor wide = widened_floating(x);
  return converted(op.starts_with("max") ? largest(wide, window, {options.stride, options.padding})
                                         : average(wide, window, {options.stride, options.padding}),
                   x.dtype());
}

Maxima adaptive_maxima(const Tensor& x, const Extents& size) {
  const Shape counts = checked_setting("size", size, spatial_axes(x), 0);
  return find_maxima(x, [&](int axis) -> Spans {
    const AdaptiveSpans spans(x.size(kFirstSpatialAxis + axis), counts[axis]);
    return {spans.positions, spans.is_partition};
  });
}

Tensor adaptive_mean_along(const Tensor& x, int axis, std::int64_t count) {
  const AdaptiveSpans spans(x.size(axis), count);
  const Tensor values = spans.elements(x, axis);
  if (spans.is_partition) return mean(values, axis);
  const Tensor is_inside = tap_numbers(spans.positions.size(0)) < spans.lengths;
  return sum(where(along_axis(is_inside, x, axis), values, 0), axis) /
         along_axis(spans.lengths, x, axis);
}

Tensor adaptive_mean(Tensor x, const Shape& counts) {
  const Shape extents = spatial_extents(x);
  if (numel(counts) == 1) {
    const Tensor means = mean(reshaped(x, {x.size(0), x.size(1), numel(extents)}), -1);
    return reshaped(means, joined(means.shape(), counts));
  }
  check_has_positions(x);
  // A window of zero elements stands for an axis that does not divide.
  Shape window;
  for (std::size_t i = 0; i < counts.size(); ++i)
    window.push_back(counts[i] > 0 && extents[i] % counts[i] == 0 ? extents[i] / counts[i] : 0);
  if (numel(window) > 1 && numel(window) <= kSmallWindowElements)
    return average(x, per_axis(window), {});
  for (int axis = 0; axis < std::ssize(counts); ++axis) {
    if (window[axis] != 1) x = adaptive_mean_along(x, kFirstSpatialAxis + axis, counts[axis]);
  }
  return x;
}

}  // namespace

Tensor max_pool1d(const Input& x, const Extents& window, const PoolOptions& options) {
  return plain_pool("max_pool1d", 1, x, window, options);
}

Tensor max_pool2d(const Input& x, const Extents& window, const PoolOptions& options) {
  return plain_pool("max_pool2d", 2, x, window, options);
}

Tensor max_pool3d(const Input& x, const Extents& window, const PoolOptions& options) {
  return plain_pool("max_pool3d", 3, x, window, options);
}

Tensor avg_pool1d(const Input& x, const Extents& window, const PoolOptions& options) {
  return plain_pool("avg_pool1d", 1, x, window, options);
}

Tensor avg_pool2d(const Input& x, const Extents& window, const PoolOptions& options) {
  return plain_pool("avg_pool2d", 2, x, window, options);
}

Tensor avg_pool3d(const Input& x, const Extents& window, const PoolOptions& options) {
  return plain_pool("avg_pool3d", 3, x, window, options);
}

Tensor max_pool(const Input& x, const Extents& window, const MaxPoolOptions& options) {
  const Call call("max_pool", x.site);
  return largest(x, window, options);
}

Maxima max_pool_with_indices(const Input& x, const Extents& window, const MaxPoolOptions& options) {
  const Call call("max_pool_with_indices", x.site);
  // A composite is faster where one serves, and indices that go unused then cost nothing.
  return {largest(x, window, options),
          sliding_maxima(x, pooling_window(x, window, options), options.ceil_mode).indices};
}

Tensor avg_pool(const Input& x, const Extents& window, const AvgPoolOptions& options) {
  const Call call("avg_pool", x.site);
  return average(x, window, options);
}

Tensor adaptive_avg_pool(const Input& x, const Extents& size) {
  const Call call("adaptive_avg_pool", x.site);
  const Shape counts = checked_shape(checked_setting("size", size, spatial_axes(x), 0));
  return distinct(converted(adaptive_mean(widened_floating(x), counts), x.dtype()), x);
}

Tensor adaptive_max_pool(const Input& x, const Extents& size) {
  const Call call("adaptive_max_pool", x.site);
  return adaptive_maxima(x, size).values;
}

Maxima adaptive_max_pool_with_indices(const Input& x, const Extents& size) {
  const Call call("adaptive_max_pool_with_indices", x.site);
  return adaptive_maxima(x, size);
}

}  // namespace gradatim

// Convolution and pooling of x[N,C,H,W], as composites. A 1-D op is a 2-D one with a height of 1.
//
//   "convolution" (x, weight[O,C/groups,KH,KW]) [dilation, groups, padding, stride, window]
//   "max_pool", "avg_pool" (x) [the same]
#include <gradatim/ops.h>

#include <cmath>

#include "tensor/composite.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

// Keeps the arithmetic on extents from overflowing.
constexpr std::int64_t kMaxSetting = std::int64_t{1} << 24;
// A body holds a slice for each position in the window.
constexpr std::int64_t kMaxWindowElements = 1 << 16;

// Each list has the height and the width.
struct Window {
  ir::Integers size, stride, padding, dilation;
  std::int64_t groups = 1;

  std::int64_t span(int axis) const { return dilation[axis] * (size[axis] - 1) + 1; }

  // For each position in the window, the element there for every output.
  std::vector<Tensor> taps(Tensor x, double fill) const {
    Shape outputs(2);
    for (const int axis : {0, 1}) {
      if (padding[axis] > 0) x = pad(x, 2 + axis, padding[axis], padding[axis], fill);
      outputs[axis] = (x.size(2 + axis) - span(axis)) / stride[axis] + 1;
    }
    std::vector<Tensor> found;
    for (std::int64_t i = 0; i < size[0]; ++i) {
      const Tensor rows = strided(x, 2, i * dilation[0], outputs[0], stride[0]);
      for (std::int64_t j = 0; j < size[1]; ++j) {
        found.push_back(strided(rows, 3, j * dilation[1], outputs[1], stride[1]));
      }
    }
    return found;
  }

  std::vector<Tensor> convolve(const std::vector<Tensor>& operands) const {
    const Tensor patches = stack(taps(operands[0], 0), 2);
    const Shape& s = patches.shape();
    const std::int64_t outputs = operands[1].size(0);
    const std::int64_t depth = s[1] / groups * s[2];
    const Tensor y =
        contract(reshaped(operands[1], {groups, outputs / groups, depth}),
                 reshaped(patches, {s[0], groups, depth, s[3], s[4]}), "gok,ngkhw->ngohw");
    return {reshaped(y, {s[0], outputs, s[3], s[4]})};
  }

  std::vector<Tensor> largest(const std::vector<Tensor>& operands) const {
    Tensor best;
    for (const Tensor& x : taps(operands[0], -HUGE_VAL)) {
      best = best.defined() ? where((x > best) | isnan(x), x, best) : x;
    }
    return {best};
  }

  std::vector<Tensor> average(const std::vector<Tensor>& operands) const {
    Tensor total;
    for (const Tensor& x : taps(operands[0], 0)) total = total.defined() ? total + x : x;
    return {total / numel(size)};
  }

  Tensor record(std::string name, std::vector<Tensor> operands,
                std::vector<Tensor> (Window::*body)(const std::vector<Tensor>&) const) const {
    for (const int axis : {0, 1}) {
      if (operands[0].size(2 + axis) + 2 * padding[axis] >= span(axis)) continue;
      reject("the window spans {} elements, but the input has only {} and a padding of {}",
             span(axis), operands[0].size(2 + axis), padding[axis]);
    }
    if (numel(size) > kMaxWindowElements) {
      reject("the window has {} elements, and the limit is {}", numel(size), kMaxWindowElements);
    }
    ir::Attributes attributes = {{"dilation", dilation}, {"groups", groups}, {"name", name},
                                 {"padding", padding},   {"stride", stride}, {"window", size}};
    return record_composite(std::move(operands), std::move(attributes),
                            std::bind_front(body, this))[0];
  }
};

// A height and a width. With one spatial axis, the height is `least`.
ir::Integers per_axis(std::string_view name, const Extents& extents, int axes, std::int64_t least) {
  const std::vector<std::int64_t>& list = extents.list;
  if (list.empty() || std::ssize(list) > axes) {
    reject("the {} has {} numbers, for {} spatial axes", name, list.size(), axes);
  }
  for (const std::int64_t value : list) {
    if (value < least || value > kMaxSetting) {
      reject("the {} is {}, but must be from {} to {}", name, value, least, kMaxSetting);
    }
  }
  return {axes == 2 ? list.front() : least, list.back()};
}

Tensor as_image(const Tensor& x, int axes, std::string_view role) {
  if (x.rank() != 2 + axes) {
    reject("the {} is {}, but must be shaped [{}, channels, {}]", role, describe(x),
           role == "input" ? "batch" : "out", axes == 1 ? "length" : "height, width");
  }
  return axes == 1 ? unsqueeze(widened_floating(x), 2) : widened_floating(x);
}

Tensor from_image(const Tensor& y, int axes, DType dtype) {
  return converted(axes == 1 ? squeeze(y, 2) : y, dtype);
}

Tensor convolution(int axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
                   const ConvOptions& options) {
  const Tensor image = as_image(x, axes, "input");
  const Tensor filters = as_image(weight, axes, "weight");
  const std::int64_t groups = per_axis("number of groups", options.groups, 1, 1)[1];
  if (x.size(1) % groups != 0 || x.size(1) / groups != weight.size(1) ||
      weight.size(0) % groups != 0) {
    reject(
        "the input {} and the weight {} do not fit: in {} group(s), they must be shaped [batch, "
        "groups * n, ...] and [groups * m, n, ...]",
        describe(x), describe(weight), groups);
  }
  if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
    reject("the bias {} must have one element for each filter of the weight {}", describe(bias),
           describe(weight));
  }
  const Window window{per_axis("window", {filters.size(2), filters.size(3)}, 2, 1),
                      per_axis("stride", options.stride, axes, 1),
                      per_axis("padding", options.padding, axes, 0),
                      per_axis("dilation", options.dilation, axes, 1), groups};
  DType dtype = promote(x.dtype(), weight.dtype());
  if (bias.defined()) dtype = promote(dtype, bias.dtype());
  const DType wide = compute_dtype(dtype);
  Tensor y = window.record("convolution", {converted(image, wide), converted(filters, wide)},
                           &Window::convolve);
  if (bias.defined()) y = y + reshaped(converted(bias, wide), {bias.size(0), 1, 1});
  return from_image(y, axes, dtype);
}

Tensor pool(std::string_view op, int axes, const Input& x, const Extents& size,
            const PoolOptions& options) {
  const Call call(op, x.site);
  const Window window{per_axis("window", size, axes, 1),
                      per_axis("stride", options.stride.value_or(size), axes, 1),
                      per_axis("padding", options.padding, axes, 0),
                      {1, 1}};
  if (2 * window.padding[0] > window.size[0] || 2 * window.padding[1] > window.size[1]) {
    reject("the padding must be at most half the window, so that each window holds an element");
  }
  const Tensor image = as_image(x, axes, "input");
  const Tensor y = op.starts_with("max") ? window.record("max_pool", {image}, &Window::largest)
                                         : window.record("avg_pool", {image}, &Window::average);
  return from_image(y, axes, x.dtype());
}

}  // namespace

Tensor conv1d(const Input& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  const Call call("conv1d", x.site);
  return convolution(1, x, weight, bias, options);
}

Tensor conv2d(const Input& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  const Call call("conv2d", x.site);
  return convolution(2, x, weight, bias, options);
}

Tensor max_pool1d(const Input& x, const Extents& window, const PoolOptions& options) {
  return pool("max_pool1d", 1, x, window, options);
}

Tensor max_pool2d(const Input& x, const Extents& window, const PoolOptions& options) {
  return pool("max_pool2d", 2, x, window, options);
}

Tensor avg_pool1d(const Input& x, const Extents& window, const PoolOptions& options) {
  return pool("avg_pool1d", 1, x, window, options);
}

Tensor avg_pool2d(const Input& x, const Extents& window, const PoolOptions& options) {
  return pool("avg_pool2d", 2, x, window, options);
}

}  // namespace gradatim

#include "tensor/convolution.h"

#include <gradatim/spatial.h>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

// Returns the number of the result's channels.
std::int64_t check_channels(const Tensor& x, const Tensor& weight, std::int64_t groups,
                            bool transposed) {
  const std::int64_t per_group = weight.size(1);
  const bool fits = transposed ? x.size(1) == weight.size(0)
                               : x.size(1) % groups == 0 && x.size(1) / groups == per_group;
  if (!fits || weight.size(0) % groups != 0) {
    reject(
        "the input {} and the weight {} do not fit: in {} group(s), they must be shaped [batch, "
        "groups * n, ...] and {}",
        describe(x), describe(weight), groups,
        transposed ? "[groups * n, m, ...]" : "[groups * m, n, ...]");
  }
  return transposed ? numel(checked_shape({groups, per_group})) : weight.size(0);
}

// Each depth of the result is an image, whose channels are the input's at every depth of the
// window.
Tensor convolve_volumes(const Tensor& x, const Tensor& weight, const Window& window) {
  const Tensor stacked = stack(window.taps_along(0, x, 0), 2);
  const Shape& s = stacked.shape();
  const Shape& w = weight.shape();
  const Tensor images = depth_into_batch(reshaped(stacked, {s[0], s[1] * s[2], s[3], s[4], s[5]}));
  const Tensor filters = reshaped(weight, {w[0], w[1] * w[2], w[3], w[4]});
  return depth_out_of_batch(convolve_images(images, filters, window.planar(1, 2)), s[0], s[3]);
}

Tensor convolve(int axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const ConvOptions& options) {
  const ConvolutionArguments a(axes, x, weight, bias, options, /*transposed=*/false);
  if (axes == 3) return a.finish(convolve_volumes(a.x, a.weight, a.window));
  if (axes == 2) return a.finish(convolve_images(a.x, a.weight, a.window));
  return a.finish(squeeze(
      convolve_images(unsqueeze(a.x, 2), unsqueeze(a.weight, 2), a.window.planar(-1, 0)), 2));
}

}  // namespace

namespace detail {

ConvolutionArguments::ConvolutionArguments(int axes, const Tensor& input, const Tensor& filters,
                                           Tensor bias, const ConvOptions& options, bool transposed)
    : bias_(std::move(bias)), dtype_(promote(input.dtype(), filters.dtype())) {
  check_spatial_axes(input, axes, "input");
  check_spatial_axes(filters, axes, "weight");
  window = {checked_setting("window", per_axis(spatial_extents(filters)), axes, 1),
            checked_setting("stride", options.stride, axes, 1),
            checked_setting("padding", options.padding, axes, 0),
            checked_setting("dilation", options.dilation, axes, 1),
            checked_setting("number of groups", options.groups, 1, 1)[0]};
  const std::int64_t channels = check_channels(input, filters, window.groups, transposed);
  if (bias_.defined()) {
    if (bias_.shape() != Shape{channels}) {
      reject("the bias {} must have one element for each filter of the weight {}", describe(bias_),
             describe(filters));
    }
    dtype_ = promote(dtype_, bias_.dtype());
  }
  x = converted(widened_floating(input), compute_dtype(dtype_));
  weight = converted(widened_floating(filters), compute_dtype(dtype_));
}

Tensor ConvolutionArguments::finish(const Tensor& y) const {
  if (!bias_.defined()) return converted(y, dtype_);
  const Shape per_channel = with_extent(Shape(y.rank() - 1, 1), 0, bias_.size(0));
  return converted(y + reshaped(converted(bias_, y.dtype()), per_channel), dtype_);
}

Tensor convolve_images(const Tensor& x, const Tensor& weight, const Window& window) {
  return window.record("convolution", {x, weight}, [&](const std::vector<Tensor>& operands) {
    const Tensor patches = stack(window.taps(operands[0], 0), 2);
    const Shape& s = patches.shape();
    const std::int64_t groups = window.groups;
    const std::int64_t outputs = operands[1].size(0);
    const std::int64_t depth = s[1] / groups * s[2];
    const Tensor y =
        contract(reshaped(operands[1], {groups, outputs / groups, depth}),
                 reshaped(patches, {s[0], groups, depth, s[3], s[4]}), "gok,ngkhw->ngohw");
    return std::vector{reshaped(y, {s[0], outputs, s[3], s[4]})};
  });
}

Tensor depth_into_batch(const Tensor& x) {
  const Shape& s = x.shape();
  return reshaped(transpose(x, 1, 2), {s[0] * s[2], s[1], s[3], s[4]});
}

Tensor depth_out_of_batch(const Tensor& images, std::int64_t batch, std::int64_t depth) {
  const Shape& s = images.shape();
  return transpose(reshaped(images, {batch, depth, s[1], s[2], s[3]}), 1, 2);
}

}  // namespace detail

Tensor conv1d(const Input& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  const Call call("conv1d", x.site);
  return convolve(1, x, weight, bias, options);
}

Tensor conv2d(const Input& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  const Call call("conv2d", x.site);
  return convolve(2, x, weight, bias, options);
}

Tensor conv3d(const Input& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  const Call call("conv3d", x.site);
  return convolve(3, x, weight, bias, options);
}

}  // namespace gradatim

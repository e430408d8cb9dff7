// A transposed convolution is recorded as the gradient of a convolution for its input.
#include <gradatim/spatial.h>

#include "autodiff/convolution_vjp.h"
#include "tensor/convolution.h"
#include "tensor/primitives.h"

namespace gradatim {

using namespace detail;

namespace {

// The result's spatial extents.
Shape transposed_extents(const Tensor& x, const Window& window, const Extents& output_padding) {
  Shape extents = checked_setting("output padding", output_padding, window.axes(), 0);
  for (int axis = 0; axis < window.axes(); ++axis) {
    if (extents[axis] >= std::max(window.stride[axis], window.dilation[axis])) {
      reject("the output padding is {}, but must be less than the stride or the dilation",
             extents[axis]);
    }
    const std::int64_t inputs = x.size(kFirstSpatialAxis + axis);
    extents[axis] += numel(checked_shape({inputs, window.stride[axis]})) - window.stride[axis] +
                     window.span(axis) - 2 * window.padding[axis];
    if (inputs == 0 || extents[axis] <= 0) {
      reject("the input {} gives an empty result with a padding of {}", describe(x),
             window.padding[axis]);
    }
  }
  return extents;
}

Tensor spread_images(Tensor x, const Tensor& weight, const Window& window, const Shape& extents) {
  // An output padding of a stride or more has room for windows that no input stands for.
  for (const int axis : {0, 1}) {
    const int at = kFirstSpatialAxis + axis;
    const std::int64_t missing = window.count(axis, extents[axis]) - x.size(at);
    if (missing > 0) x = pad(x, at, 0, missing);
  }
  const Shape shape = joined({x.size(0), weight.size(1) * window.groups}, extents);
  return image_gradient(shape, weight, x, window);
}

// Adds parts[N,O,k,d,H,W] into depth d * stride + k * dilation of the padded result. Depths that
// are equal modulo the stride form a phase, to which each k adds one contiguous range.
Tensor overlap_add(const Tensor& parts, const Window& window, std::int64_t extent) {
  const std::int64_t stride = window.stride[0];
  const std::int64_t depth = parts.size(3);
  const std::int64_t rounds = (extent + 2 * window.padding[0] + stride - 1) / stride;
  const Shape shape = {parts.size(0), parts.size(1), rounds, parts.size(4), parts.size(5)};
  std::vector<Tensor> phases(stride);
  for (std::int64_t k = 0; k < window.size[0]; ++k) {
    const std::int64_t first = k * window.dilation[0] / stride;
    const Tensor term = pad(select(parts, 2, k), 2, first, rounds - first - depth);
    Tensor& phase = phases[k * window.dilation[0] % stride];
    phase = phase.defined() ? phase + term : term;
  }
  for (Tensor& phase : phases) {
    if (!phase.defined()) phase = zeros(shape, parts.dtype());
  }
  const Tensor padded = reshaped(stack(phases, 3), with_extent(shape, 2, rounds * stride));
  return strided(padded, 2, window.padding[0], extent);
}

// Each depth of the input is an image, which gives channels for every depth of the window.
Tensor spread_volumes(const Tensor& x, const Tensor& weight, const Window& window,
                      const Shape& extents) {
  const Shape& w = weight.shape();
  const Tensor filters = reshaped(weight, {w[0], w[1] * w[2], w[3], w[4]});
  const Tensor images =
      spread_images(depth_into_batch(x), filters, window.planar(1, 2), {extents[1], extents[2]});
  const Tensor parts =
      reshaped(depth_out_of_batch(images, x.size(0), x.size(2)),
               {x.size(0), w[1] * window.groups, w[2], x.size(2), extents[1], extents[2]});
  return overlap_add(parts, window, extents[0]);
}

Tensor conv_transpose(int axes, const Tensor& x, const Tensor& weight, const Tensor& bias,
                      const ConvTransposeOptions& options) {
  const ConvolutionArguments a(axes, x, weight, bias,
                               {options.stride, options.padding, options.dilation, options.groups},
                               /*transposed=*/true);
  const Shape extents = transposed_extents(x, a.window, options.output_padding);
  if (axes == 3) return a.finish(spread_volumes(a.x, a.weight, a.window, extents));
  if (axes == 2) return a.finish(spread_images(a.x, a.weight, a.window, extents));
  const Tensor y = spread_images(unsqueeze(a.x, 2), unsqueeze(a.weight, 2), a.window.planar(-1, 0),
                                 {1, extents[0]});
  return a.finish(squeeze(y, 2));
}

}  // namespace

Tensor conv_transpose1d(const Input& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const Call call("conv_transpose1d", x.site);
  return conv_transpose(1, x, weight, bias, options);
}

Tensor conv_transpose2d(const Input& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const Call call("conv_transpose2d", x.site);
  return conv_transpose(2, x, weight, bias, options);
}

Tensor conv_transpose3d(const Input& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  const Call call("conv_transpose3d", x.site);
  return conv_transpose(3, x, weight, bias, options);
}

}  // namespace gradatim

// The layers of nn.h that convolve or resample.
#include <gradatim/nn.h>

#include "nn/initializers.h"
#include "nn/require.h"

namespace gradatim::nn {
namespace {

template <class Layer>
void initialize(Layer& layer, std::int64_t in, std::int64_t out, const Shape& window,
                const auto& settings) {
  const std::int64_t groups = settings.groups;
  require(groups > 0 && in % groups == 0 && out % groups == 0, layer.class_name(), ": ", groups,
          " groups must divide both ", in, " input and ", out, " output channels");
  Shape shape = {out, in / groups};
  if constexpr (std::derived_from<Layer, ConvTransposeBase>) {
    shape = {in, out / groups};
    layer.options.output_padding = settings.output_padding;
  }
  shape.insert(shape.end(), window.begin(), window.end());
  const double bound = bound_for(shape[0] > 0 ? zeros(shape).numel() / shape[0] : 0);
  layer.weight = Parameter(uniform_within(bound, shape));
  if (settings.bias) layer.bias = Parameter(uniform_within(bound, {out}));
  layer.options.stride = settings.stride;
  layer.options.padding = settings.padding;
  layer.options.dilation = settings.dilation;
  layer.options.groups = groups;
}

Shape plane(const Extents& window) { return {window.list.front(), window.list.back()}; }

}  // namespace

Conv1d::Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t window,
               const ConvLayerOptions& settings) {
  initialize(*this, in_channels, out_channels, {window}, settings);
}

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Extents& window,
               const ConvLayerOptions& settings) {
  initialize(*this, in_channels, out_channels, plane(window), settings);
}

ConvTranspose1d::ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels,
                                 std::int64_t window, const ConvTransposeLayerOptions& settings) {
  initialize(*this, in_channels, out_channels, {window}, settings);
}

ConvTranspose2d::ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels,
                                 const Extents& window, const ConvTransposeLayerOptions& settings) {
  initialize(*this, in_channels, out_channels, plane(window), settings);
}

Upsample::Upsample(double factor, InterpolateOptions options)
    : factor(factor), options(std::move(options)) {
  require(factor > 0 && factor <= 1 << 20, "Upsample: the factor ", factor,
          " must be positive, and at most 2^20");
}

Tensor Upsample::forward(const Tensor& x) const {
  Shape size;
  for (int axis = 2; axis < x.rank(); ++axis)
    size.push_back(static_cast<std::int64_t>(static_cast<double>(x.size(axis)) * factor));
  InterpolateOptions scaled = options;
  scaled.scale_factors.assign(size.size(), factor);
  return interpolate(x, per_axis(size), scaled);
}

}  // namespace gradatim::nn

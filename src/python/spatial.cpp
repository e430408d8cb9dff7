// The functions of spatial.h. Each setting is a list, with one number or one for each axis.
#include <gradatim/spatial.h>

#include <algorithm>
#include <array>

#include "python/bindings.h"

namespace gradatim::python {
namespace {

void bind_convolutions(nb::module_& module) {
  module.def(
      "conv",
      [](const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
         const Shape& stride, const Shape& padding, const Shape& dilation, std::int64_t groups) {
        const auto op = std::array{conv1d, conv2d, conv3d}[std::clamp(weight.rank() - 3, 0, 2)];
        return op(x, weight, bias.value_or(Tensor()),
                  {per_axis(stride), per_axis(padding), per_axis(dilation), groups});
      },
      nb::arg("x"), nb::arg("weight"), nb::arg("bias").none(), nb::arg("stride"),
      nb::arg("padding"), nb::arg("dilation"), nb::arg("groups"));
  module.def(
      "conv_transpose",
      [](const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
         const Shape& stride, const Shape& padding, const Shape& output_padding,
         const Shape& dilation, std::int64_t groups) {
        const auto op = std::array{conv_transpose1d, conv_transpose2d,
                                   conv_transpose3d}[std::clamp(weight.rank() - 3, 0, 2)];
        return op(x, weight, bias.value_or(Tensor()),
                  {per_axis(stride), per_axis(padding), per_axis(output_padding),
                   per_axis(dilation), groups});
      },
      nb::arg("x"), nb::arg("weight"), nb::arg("bias").none(), nb::arg("stride"),
      nb::arg("padding"), nb::arg("output_padding"), nb::arg("dilation"), nb::arg("groups"));
}

void bind_pooling(nb::module_& module) {
  module.def("max_pool", [](const Tensor& x, const Shape& window, const Shape& stride,
                            const Shape& padding, const Shape& dilation, bool ceil_mode) {
    return max_pool(x, per_axis(window),
                    {per_axis(stride), per_axis(padding), per_axis(dilation), ceil_mode});
  });
  module.def("max_pool_with_indices", [](const Tensor& x, const Shape& window, const Shape& stride,
                                         const Shape& padding, const Shape& dilation,
                                         bool ceil_mode) {
    const Maxima found = max_pool_with_indices(
        x, per_axis(window), {per_axis(stride), per_axis(padding), per_axis(dilation), ceil_mode});
    return std::pair(found.values, found.indices);
  });
  module.def(
      "avg_pool",
      [](const Tensor& x, const Shape& window, const Shape& stride, const Shape& padding,
         bool ceil_mode, bool count_include_pad, std::optional<std::int64_t> divisor) {
        return avg_pool(
            x, per_axis(window),
            {per_axis(stride), per_axis(padding), ceil_mode, count_include_pad, divisor});
      },
      nb::arg("x"), nb::arg("window"), nb::arg("stride"), nb::arg("padding"), nb::arg("ceil_mode"),
      nb::arg("count_include_pad"), nb::arg("divisor").none());
  module.def("adaptive_avg_pool", [](const Tensor& x, const Shape& size) {
    return adaptive_avg_pool(x, per_axis(size));
  });
  module.def("adaptive_max_pool_with_indices", [](const Tensor& x, const Shape& size) {
    const Maxima found = adaptive_max_pool_with_indices(x, per_axis(size));
    return std::pair(found.values, found.indices);
  });
}

void bind_resampling(nb::module_& module) {
  nb::enum_<Interpolation>(module, "Interpolation")
      .value("nearest", Interpolation::nearest)
      .value("nearest_exact", Interpolation::nearest_exact)
      .value("linear", Interpolation::linear)
      .value("cubic", Interpolation::cubic);
  nb::enum_<GridPadding>(module, "GridPadding")
      .value("zeros", GridPadding::zeros)
      .value("border", GridPadding::border)
      .value("reflection", GridPadding::reflection);
  module.def(
      "interpolate", [](const Tensor& x, const Shape& size, Interpolation mode, bool align_corners,
                        bool antialias, const std::vector<double>& scale_factors) {
        return interpolate(x, per_axis(size), {mode, align_corners, antialias, scale_factors});
      });
  module.def("grid_sample", [](const Tensor& x, const Tensor& grid, Interpolation mode,
                               GridPadding padding, bool align_corners) {
    return grid_sample(x, grid, {mode, padding, align_corners});
  });
}

}  // namespace

void bind_spatial(nb::module_& module) {
  for (const auto bind : {bind_convolutions, bind_pooling, bind_resampling}) bind(module);
}

}  // namespace gradatim::python

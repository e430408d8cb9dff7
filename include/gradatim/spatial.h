// Convolution, pooling and resampling of [batch, channels, spatial axes...], with PyTorch's
// formulas. ops.h has the plain forms for one and two spatial axes.
#pragma once

#include <gradatim/ops.h>

namespace gradatim {

// One number for each of any count of spatial axes, as in `{.stride = per_axis({1, 2, 2})}`.
inline Extents per_axis(std::vector<std::int64_t> numbers) {
  Extents extents = 0;
  extents.list = std::move(numbers);
  return extents;
}

// ---- Convolution

Tensor conv3d(const Input& x, const Tensor& weight, const Tensor& bias = {},
              const ConvOptions& options = {});

struct ConvTransposeOptions {
  Extents stride = 1;
  // Cut from both ends of the result.
  Extents padding = 0;
  // Added to its far end. It is less than the stride or the dilation.
  Extents output_padding = 0;
  Extents dilation = 1;
  std::int64_t groups = 1;

  void fields(auto& visit) {
    visit("stride", stride);
    visit("padding", padding);
    visit("output_padding", output_padding);
    visit("dilation", dilation);
    visit("groups", groups);
  }
};

// The gradient of a convolution for its input, with weight[channels, out / groups, window...].
Tensor conv_transpose1d(const Input& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Input& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const Input& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

// ---- Pooling

Tensor max_pool3d(const Input& x, const Extents& window, const PoolOptions& options = {});
Tensor avg_pool3d(const Input& x, const Extents& window, const PoolOptions& options = {});

struct MaxPoolOptions {
  // As in PoolOptions.
  std::optional<Extents> stride;
  Extents padding = 0;
  Extents dilation = 1;
  // Keeps a last window that reaches past the padding.
  bool ceil_mode = false;

  void fields(auto& visit) {
    visit("stride", stride);
    visit("padding", padding);
    visit("dilation", dilation);
    visit("ceil_mode", ceil_mode);
  }
};

struct AvgPoolOptions {
  // As in MaxPoolOptions.
  std::optional<Extents> stride;
  Extents padding = 0;
  bool ceil_mode = false;
  // Whether the padding under a window counts among its elements.
  bool count_include_pad = true;
  // Divides each sum in place of the count.
  std::optional<std::int64_t> divisor;

  void fields(auto& visit) {
    visit("stride", stride);
    visit("padding", padding);
    visit("ceil_mode", ceil_mode);
    visit("count_include_pad", count_include_pad);
    visit("divisor", divisor);
  }
};

struct Maxima {
  Tensor values;
  // Where each value is in its channel, with the spatial axes flattened.
  Tensor indices;

  void fields(auto& visit) {
    visit("values", values);
    visit("indices", indices);
  }
};

// The rest of this header takes any number of spatial axes.
Tensor max_pool(const Input& x, const Extents& window, const MaxPoolOptions& options = {});
Maxima max_pool_with_indices(const Input& x, const Extents& window,
                             const MaxPoolOptions& options = {});
Tensor avg_pool(const Input& x, const Extents& window, const AvgPoolOptions& options = {});

// Output i of m pools the inputs from floor(i * n / m) to before ceil((i + 1) * n / m).
Tensor adaptive_avg_pool(const Input& x, const Extents& size);
Tensor adaptive_max_pool(const Input& x, const Extents& size);
Maxima adaptive_max_pool_with_indices(const Input& x, const Extents& size);

// ---- Resampling

// `nearest` measures from the corners of the elements, and `nearest_exact` from their centres.
// `area` is adaptive average pooling.
enum class Interpolation : std::uint8_t { nearest, nearest_exact, linear, cubic, area };

struct InterpolateOptions {
  Interpolation mode = Interpolation::nearest;
  // These two are for `linear` and `cubic`. The first lines up the centres of the end elements, and
  // not their outer edges. The second widens the filter on an axis that shrinks.
  bool align_corners = false;
  bool antialias = false;
  // For each spatial axis, the factor that the size was rounded from. By default the ratio of the
  // sizes places the samples.
  std::vector<double> scale_factors;

  void fields(auto& visit) {
    visit("mode", mode);
    visit("align_corners", align_corners);
    visit("antialias", antialias);
    visit("scale_factors", scale_factors);
  }
};

// `x` with its spatial axes resized.
Tensor interpolate(const Input& x, const Extents& size, const InterpolateOptions& options = {});

// What lies outside an image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

struct GridSampleOptions {
  // `nearest`, `linear` or `cubic`.
  Interpolation mode = Interpolation::linear;
  GridPadding padding = GridPadding::zeros;
  bool align_corners = false;

  void fields(auto& visit) {
    visit("mode", mode);
    visit("padding", padding);
    visit("align_corners", align_corners);
  }
};

// Reads `x` at the points of grid[batch, points..., spatial axes], and gives [batch, channels,
// points...]. Coordinates go from -1 to 1, and the first is that of the last axis.
Tensor grid_sample(const Input& x, const Tensor& grid, const GridSampleOptions& options = {});

}  // namespace gradatim

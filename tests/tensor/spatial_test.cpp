#include <gradatim/spatial.h>

#include "support/errors.h"

namespace gradatim {
namespace {

TEST(Spatial, ConvolutionNamesWhatDoesNotFit) {
  const Tensor x = zeros({1, 2, 3, 3});
  const Tensor weight = zeros({2, 4, 2, 2});
  EXPECT_THAT([&] { conv3d(x, weight); }, fails_with("[batch, channels, depth, height, width]"));
  EXPECT_THAT([&] { conv_transpose2d(x, transpose(weight, 0, 1)); },
              fails_with("[groups * n, m, ...]"));
  EXPECT_THAT([&] { conv_transpose2d(x, weight, zeros({2})); }, fails_with("the bias f32[2]"));
  EXPECT_THAT([&] { conv_transpose2d(x, weight, {}, {.output_padding = 1}); },
              fails_with("less than the stride or the dilation"));
  EXPECT_THAT([&] { conv_transpose2d(x, weight, {}, {.padding = 2}); },
              fails_with("an empty result"));
}

TEST(Spatial, PoolingAndResamplingNameABadSetting) {
  const Tensor x = zeros({1, 2, 3, 3, 3});
  EXPECT_THAT([&] { max_pool3d(x, {2, 2}); }, fails_with("2 numbers, for 3 spatial axes"));
  EXPECT_THAT([&] { max_pool(x, 2, {.dilation = 3}); }, fails_with("the window spans 4"));
  EXPECT_THAT([&] { avg_pool(x, 2, {.divisor = 0}); }, fails_with("divisor"));
  EXPECT_THAT([&] { adaptive_max_pool(zeros({1, 2, 0}), 2); }, fails_with("empty spatial axis"));
  EXPECT_THAT([&] { interpolate(x, 5, {.antialias = true}); }, fails_with("linear or the cubic"));
  EXPECT_THAT([&] { interpolate(x, 6, {.scale_factors = {2}}); }, fails_with("1 scale factors"));
  EXPECT_THAT([&] { grid_sample(x, zeros({1, 4, 2})); }, fails_with("[1, points..., 3]"));
}

}  // namespace
}  // namespace gradatim

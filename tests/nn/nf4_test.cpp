#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include "support/errors.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::ElementsAre;

TEST(Nf4, RoundsToTheNearestLevelOfEachBlock) {
  // The last two elements are a block of their own, which is cut short.
  const Tensor weight =
      concat({pad(tensor({-2.F, 0.07F, 0.09F, 1.5F}), 0, 0, 60), tensor({8.F, -2.F})}, 0);
  const Tensor wide = nn::Nf4Weight::quantize(reshape(weight, {6, 11})).dequantize();
  const auto& levels = nn::Nf4Weight::kLevels;
  const Tensor all = reshape(wide, {-1});
  EXPECT_THAT(values(slice(all, 0, 0, 4)), ElementsAre(-2, 0, 2 * levels[8], 2 * levels[14]));
  EXPECT_THAT(values(slice(all, 0, 64, 66)), ElementsAre(8, 8 * levels[4]));
}

TEST(Nf4, ALayerComputesAndMergesAsItsDequantizedWeightDoes) {
  nn::Linear layer(70, 3, {.bias = false});
  nn::quantize_nf4(layer);
  nn::add_lora(layer, {.rank = 2});
  EXPECT_FALSE(layer.weight.defined());
  layer.adapter->b = ones({3, 2});

  const Tensor x = astype(wavy({2, 70}), DType::f32);
  const Tensor expected =
      layer.quantized->dequantize() + 2 * matmul(ones({3, 2}), layer.adapter->a);
  const auto error = [](const Tensor& a, const Tensor& b) {
    return amax(abs(a - b)).item<float>();
  };
  EXPECT_LT(error(layer(x), linear(x, expected)), 1e-5);
  EXPECT_LT(error(grad(sum(layer(x)), x), sum(expected, 0)), 1e-5);

  nn::merge_lora(layer);
  EXPECT_FALSE(layer.quantized.has_value());
  EXPECT_LT(error(layer.weight, expected), 1e-6);
}

TEST(Nf4, RefusesWhatIsNoMatrix) {
  nn::RMSNorm norm(4);
  EXPECT_THAT([&] { nn::quantize_nf4(norm); }, fails_with("no linear layer"));
  EXPECT_THAT([] { nn::Nf4Weight::quantize(ones({64})); }, fails_with("floating-point matrix"));
}

}  // namespace
}  // namespace gradatim

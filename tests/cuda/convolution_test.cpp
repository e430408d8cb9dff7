// Convolution and pooling on the GPU, against the CPU.
#include <gradatim/gradatim.h>

#include "cuda/compare_devices.h"
#include "oracle/compare.h"

namespace gradatim {
namespace {

Tensor pixels(const Shape& shape, double phase = 0, DType dtype = DType::f32) {
  return stored(astype(wavy(shape, phase), dtype));
}

// The output, and its gradients for a cotangent with no pattern.
std::vector<Tensor> differentiated(const Tensor& output, const std::vector<Tensor>& inputs) {
  const Tensor cotangent = sin(arange(output.numel(), output.dtype()));
  std::vector<Tensor> results = vjp({output}, inputs, {reshape(cotangent, output.shape())});
  results.push_back(output);
  return results;
}

// TF32 would be off by about 5e-4. Returns the number of calls of cuDNN.
int check_convolution(const Shape& image, const Shape& filters, const ConvOptions& options,
                      DType dtype = DType::f32) {
  SCOPED_TRACE(to_string(image) + " by " + to_string(filters));
  const Tensor x = pixels(image, 0, dtype);
  const Tensor weight = pixels(filters, 1, dtype);
  const auto convolve = [&] {
    return differentiated(
        image.size() == 3 ? conv1d(x, weight, {}, options) : conv2d(x, weight, {}, options),
        {x, weight});
  };
  return compare_devices(convolve, 5e-5);
}

TEST(GpuConvolution, CudnnTakesF32) {
  EXPECT_EQ(check_convolution({2, 16, 12, 12}, {16, 16, 3, 3}, {.padding = 1}), 3);
  EXPECT_EQ(check_convolution({3, 3, 11, 14}, {5, 3, 2, 3},
                              {.stride = {2, 3}, .padding = {0, 2}, .dilation = {2, 1}}),
            3);
  EXPECT_EQ(check_convolution({1, 1, 5, 5}, {1, 1, 5, 5}, {}), 3);
  EXPECT_EQ(check_convolution({2, 8, 6, 6}, {4, 8, 1, 1}, {}), 3);
  EXPECT_EQ(check_convolution({2, 4, 30}, {6, 4, 5}, {.stride = 2, .padding = 2}), 3);
}

TEST(GpuConvolution, CudnnTakesGroups) {
  EXPECT_EQ(check_convolution({2, 6, 8, 8}, {4, 3, 3, 3}, {.groups = 2}), 3);
  EXPECT_EQ(check_convolution({2, 6, 8, 8}, {6, 1, 3, 3}, {.padding = 1, .groups = 6}), 3);
}

TEST(GpuConvolution, AnInfiniteWeightMayGiveNanOnlyAtPixelsThatItNeverMet) {
  if (oracle::test_device() == Device::cpu()) GTEST_SKIP() << "it needs GRADATIM_TEST_DEVICE=cuda";
  const Tensor x = pixels({1, 2, 1, 5});
  // The infinity meets pixels 0 and 2 of the second channel.
  const Tensor weight = tensor(std::vector<float>{1, 2, INFINITY, 3}, {2, 1, 1, 2});
  const Tensor y = conv2d(x, weight, {}, {.stride = 2, .groups = 2});
  const oracle::Trial trial = oracle::record({x, weight}, {grad(sum(y), x)});
  EXPECT_EQ(oracle::find_mismatch(trial, oracle::run_compiled(trial, 1)), std::nullopt);

  const auto pixels_that_may_be = [&](double value) {
    std::vector<int> accepted;
    for (int i = 0; i < x.numel(); ++i) {
      oracle::Results results = oracle::run_interpreted(trial);
      results[0].set_real(i, value);
      if (!oracle::find_mismatch(trial, results)) accepted.push_back(i);
    }
    return accepted;
  };
  EXPECT_THAT(pixels_that_may_be(NAN), testing::ElementsAre(6, 8, 9));
  EXPECT_THAT(pixels_that_may_be(-INFINITY), testing::IsEmpty());
}

TEST(GpuConvolution, F64IsPlainOps) {
  EXPECT_EQ(check_convolution({2, 2, 7, 7}, {3, 2, 2, 2}, {.stride = 2}, DType::f64), 0);
}

TEST(GpuConvolution, TensorsMayStartAnywhere) {
  const Tensor images = pixels({3, 1, 5, 5});
  const Tensor weight = pixels({1, 1, 3, 3}, 1);
  const auto convolve = [&] {
    const Tensor second = conv2d(slice(images, 0, 1, 2), weight);
    return std::vector{concat({conv2d(slice(images, 0, 0, 1), weight), second}, 0)};
  };
  EXPECT_EQ(compare_devices(convolve, 1e-5), 2);
}

TEST(GpuConvolution, AFailedStepLeavesItsResultOutOfTheState) {
  const Tensor weight = full({1, 1, 1, 1}, 2);
  Buffer state(zeros({1, 1, 2, 2}));
  auto step = compile(
      [&](const Tensor& x) {
        check(sum(x) > 0, "not positive");
        state = conv2d(x, weight);
      },
      {.device = Device::cuda()});
  step(ones({1, 1, 2, 2}));
  EXPECT_THAT([&] { step(full({1, 1, 2, 2}, -1)); }, fails_with("not positive"));
  EXPECT_THAT(values(state), testing::Each(2));
}

TEST(GpuConvolution, PoolingIsPlainOps) {
  const Tensor x = pixels({2, 3, 9, 10});
  const auto pool = [&] {
    return differentiated(avg_pool2d(max_pool2d(x, 3, {.stride = 2, .padding = 1}), 2), {x});
  };
  EXPECT_EQ(compare_devices(pool, 1e-5), 0);
}

TEST(GpuConvolution, AtTheSizesOfAResNet) {
  if (is_simulated()) GTEST_SKIP() << "it would take the simulated GPU minutes";
  EXPECT_EQ(check_convolution({16, 3, 224, 224}, {64, 3, 7, 7}, {.stride = 2, .padding = 3}), 3);
  EXPECT_EQ(check_convolution({16, 64, 56, 56}, {64, 64, 3, 3}, {.padding = 1}), 3);
  EXPECT_EQ(check_convolution({16, 512, 7, 7}, {512, 512, 3, 3}, {.padding = 1}), 3);
}

}  // namespace
}  // namespace gradatim

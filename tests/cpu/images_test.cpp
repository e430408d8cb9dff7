// Convolution, pooling and resampling, with their gradients: the kernels, how threads share them,
// and the layouts between them.
#include <gmock/gmock.h>
#include <gradatim/gradatim.h>

#include "oracle/dice.h"
#include "oracle/trial.h"

namespace gradatim {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using Tensors = std::vector<Tensor>;
using ImageFunction = std::function<Tensor(const Tensors&)>;

// Small whole numbers: bf16 holds them, their sums are exact in any order, and maxima tie.
Tensor whole_pixels(const Shape& shape) {
  return evaluate(astype(randint(-3, 4, shape), DType::f32));
}

// The result, and its gradient for each input. The last argument is the cotangent.
auto with_gradients(const ImageFunction& function) {
  return [=](const Tensors& arguments) {
    const Tensors inputs(arguments.begin(), arguments.end() - 1);
    const Tensor y = function(inputs);
    Tensors results = vjp({y}, inputs, {arguments.back()});
    results.push_back(y);
    return results;
  };
}

Tensors arguments_for(const ImageFunction& function, const std::vector<Shape>& shapes) {
  Tensors arguments;
  for (const Shape& shape : shapes) arguments.push_back(whole_pixels(shape));
  arguments.push_back(whole_pixels(function(arguments).shape()));
  return arguments;
}

// Relative to each result's largest element.
void expect_close_images(const oracle::Results& found, const oracle::Results& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    double largest = 1;
    double error = 0;
    for (std::int64_t j = 0; j < expected[i].type.numel(); ++j) {
      largest = std::max(largest, std::abs(expected[i].real(j)));
      const double difference = std::abs(found[i].real(j) - expected[i].real(j));
      if (!(difference <= error)) error = std::isnan(difference) ? HUGE_VAL : difference;
    }
    EXPECT_LE(error, 2e-5 * largest) << "result " << i;
  }
}

void expect_as_interpreted(const ImageFunction& function, const std::vector<Shape>& shapes,
                           const std::vector<int>& thread_counts = {1, 3, 16},
                           bool squeeze = false) {
  const Tensors arguments = arguments_for(function, shapes);
  const oracle::Trial trial = oracle::record(arguments, with_gradients(function)(arguments));
  const oracle::Results expected = oracle::run_interpreted(trial);
  for (const int threads : thread_counts) {
    SCOPED_TRACE(std::to_string(threads) + " threads");
    expect_close_images(oracle::run_compiled(trial, threads, squeeze), expected);
  }
}

std::string compiled_text(const ImageFunction& function, const std::vector<Shape>& shapes,
                          const std::string& stage = "plan",
                          const CompileOptions& options = {.threads = 16}) {
  auto step = compile(with_gradients(function), options);
  step.prepare(arguments_for(function, shapes));
  return step.ir(stage);
}

ImageFunction convolution_with(const ConvOptions& options) {
  return [=](const Tensors& x) { return conv2d(x[0], x[1], {}, options); };
}

TEST(Convolution, OfOneImageIsSharedByRows) {
  const ImageFunction f =
      convolution_with({.stride = {2, 1}, .padding = {2, 1}, .dilation = {2, 1}});
  const std::vector<Shape> shapes = {{1, 12, 97, 41}, {13, 12, 3, 4}};
  expect_as_interpreted(f, shapes);
  const std::string plan = compiled_text(f, shapes);
  EXPECT_THAT(plan, ContainsRegex("convolution \\(oneDNN\\) in 16 parts"));
  EXPECT_THAT(plan, Not(ContainsRegex("convolution_grad \\(oneDNN\\),")));
}

TEST(Convolution, WithLargeWeightsIsSharedByChannels) {
  const ImageFunction f = convolution_with({.stride = 2, .padding = 1});
  const std::vector<Shape> shapes = {{2, 67, 4, 3}, {261, 67, 3, 3}};
  expect_as_interpreted(f, shapes);
  // One term of the weight's gradient, which is then the gradient itself.
  EXPECT_THAT(compiled_text(f, shapes), HasSubstr("writes f32[1,261,67,3,3] at output"));
}

TEST(Convolution, WithAnyGeometryFollowsTheInterpreter) {
  oracle::Dice dice(0);
  const auto two = [&](int least, int most) {
    const int first = least + dice.below(most - least + 1);
    return Extents(first, least + dice.below(most - least + 1));
  };
  for (int round = 0; round < 18; ++round) {
    // Groups, and the inputs and outputs of each.
    const Shape c = std::vector<Shape>{{1, 5, 19}, {3, 2, 7}, {37, 1, 1},
                                       {1, 18, 3}, {5, 1, 2}, {3, 1, 1}}[round % 6];
    const ConvOptions options{two(1, 3), two(0, 3), two(1, 2), c[0]};
    const Shape window = two(1, 4).list;
    const Shape image = {1 + dice.below(3), c[0] * c[1], 7 + dice.below(30), 7 + dice.below(30)};
    SCOPED_TRACE("round " + std::to_string(round));
    expect_as_interpreted(convolution_with(options),
                          {image, {c[0] * c[2], c[1], window[0], window[1]}},
                          {round % 4 == 0 ? 3 : 16});
  }
}

TEST(Convolution, DepthwiseHasAKernelOfItsOwn) {
  const ImageFunction f = convolution_with({.stride = 2, .padding = 2, .groups = 40});
  const std::vector<Shape> shapes = {{1, 40, 45, 33}, {40, 1, 5, 5}};
  expect_as_interpreted(f, shapes);
  EXPECT_THAT(compiled_text(f, shapes), Not(HasSubstr("oneDNN")));
}

TEST(Convolution, OfManyChannelsAndA3x3WindowIsWinograds) {
  const ImageFunction f = convolution_with({.padding = 1});
  const std::vector<Shape> shapes = {{2, 32, 13, 17}, {80, 32, 3, 3}};
  expect_as_interpreted(f, shapes);
  EXPECT_THAT(compiled_text(f, shapes), Not(HasSubstr("oneDNN")));
  // Several groups of panels, other paddings, and filters whose weights lie apart.
  const ImageFunction turned = [](const Tensors& x) {
    return conv2d(x[0], transpose(x[1], 2, 3), {}, {.padding = {2, 0}});
  };
  expect_as_interpreted(turned, {{1, 144, 9, 14}, {96, 144, 3, 3}}, {1, 16});
}

TEST(Convolution, ByWinogradKeepsANanWithinItsWindows) {
  const Tensor is_spoilt = reshape(arange(16 * 16), {16, 16}) == 5 * 16 + 6;
  const Tensor x = evaluate(where(is_spoilt, NAN, whole_pixels({1, 32, 16, 16})));
  auto step = compile([](const Tensor& image, const Tensor& weight) {
    return sum(isnan(conv2d(image, weight, {}, {.padding = 1})));
  });
  EXPECT_EQ(step(x, whole_pixels({32, 32, 3, 3})).item<std::int64_t>(), 32 * 9);
  EXPECT_THAT(step.ir("plan"), HasSubstr("Winograd"));
}

TEST(Convolution, ReadsOperandsWithAnyStrides) {
  expect_as_interpreted(
      [](const Tensors& x) {
        const Tensor mixed = conv2d(flip(x[0], 3), transpose(x[1], 0, 1), {}, {.padding = 1});
        const Tensor repeated = broadcast_to(x[2], {4, 1, 2, 2});
        return conv2d(slice(mixed, 1, 1, 5), repeated, {}, {.groups = 4});
      },
      {{2, 3, 6, 7}, {3, 6, 2, 3}, {4, 1, 1, 2}}, {3});
}

TEST(Convolution, TransposedFollowsTheInterpreter) {
  for (const std::int64_t groups : {1, 18}) {
    expect_as_interpreted(
        [=](const Tensors& x) {
          return conv_transpose2d(x[0], x[1], {},
                                  {.stride = {3, 2}, .padding = {0, 1}, .groups = groups});
        },
        {{1, 18, 21, 17}, {18, groups == 1 ? 7 : 1, 2, 3}}, {16});
  }
}

TEST(Convolution, OfSinglePixelsIsAProduct) {
  const std::vector<Shape> shapes = {{2, 9, 5, 7}, {6, 9, 1, 1}};
  expect_as_interpreted(convolution_with({}), shapes, {3});
  EXPECT_THAT(compiled_text(convolution_with({}), shapes), Not(HasSubstr("convolution")));
}

// Rounding changes none of these operands, and so only the forward result.
TEST(Convolution, InBf16RoundsOperandsAndTheForwardResult) {
  for (const Shape& weight : {Shape{20, 20, 3, 3}, Shape{20, 1, 3, 3}, Shape{20, 20, 1, 1}}) {
    const ImageFunction f = convolution_with({.padding = weight[2] / 2, .groups = 20 / weight[1]});
    const Tensors whole = arguments_for(f, {{1, 20, 19, 11}, weight});
    Tensors nudged;
    for (const Tensor& x : whole) nudged.push_back(evaluate(x * 1.001));
    Tensors expected = with_gradients(f)(whole);
    expected.back() = astype(astype(expected.back(), DType::bf16), DType::f32);

    auto step = compile(with_gradients(f), {.threads = 3, .precision = DType::bf16});
    oracle::Results found;
    for (const Tensor& y : step(nudged)) found.push_back(oracle::to_array(y));
    oracle::Results interpreted = oracle::run_interpreted(oracle::record(whole, expected));
    interpreted.resize(found.size());
    expect_close_images(found, interpreted);
  }
}

TEST(Convolution, InBf16KeepsANanWithinItsWindows) {
  for (const Shape& c : {Shape{3, 4}, Shape{4, 5}, Shape{6, 18}, Shape{34, 2}}) {
    const ImageFunction f = convolution_with({.stride = {1, 1 + c[0] % 3}});
    Tensors arguments = arguments_for(f, {{2, c[0], 6, 9}, {c[1], c[0], 3, 2}});
    for (const int i : {0, 2}) {
      const Tensor& x = arguments[i];
      arguments[i] = evaluate(where(reshape(arange(x.numel()), x.shape()) == 13, NAN, x));
    }
    const Tensors expected = with_gradients(f)(arguments);
    const Tensors found = compile(with_gradients(f), {.precision = DType::bf16})(arguments);
    const oracle::Results nans = oracle::run_interpreted(
        oracle::record(arguments, {isnan(expected[0]), isnan(expected[1]), isnan(expected[2])}));
    for (std::size_t i = 0; i < found.size(); ++i)
      EXPECT_EQ(oracle::to_array(isnan(found[i])).bytes, nans[i].bytes) << c[0] << " " << i;
  }
}

TEST(Pooling, OfOneImageIsShared) {
  for (const auto pool : {max_pool2d, avg_pool2d}) {
    for (const Extents& stride : {Extents(2, 1), Extents(4, 3)}) {
      const ImageFunction f = [=](const Tensors& x) { return pool(x[0], {3, 2}, {stride, 1}); };
      expect_as_interpreted(f, {{1, 35, 61, 23}}, {3, 16});
    }
    const ImageFunction f = [=](const Tensors& x) { return pool(x[0], 2, {}); };
    EXPECT_THAT(compiled_text(f, {{1, 32, 128, 128}}), ContainsRegex("pool_grad in 16 parts"));
  }
}

TEST(Resampling, NeedsNoGatherOrScatter) {
  for (const Interpolation mode :
       {Interpolation::nearest, Interpolation::linear, Interpolation::cubic}) {
    const ImageFunction plain = [=](const Tensors& x) {
      return interpolate(x[0], {37, 9}, {.mode = mode});
    };
    const ImageFunction channels_last = [=](const Tensors& x) {
      return plain({avg_pool2d(x[0], 2, {.stride = 1})});
    };
    for (const ImageFunction& f : {plain, channels_last}) {
      expect_as_interpreted(f, {{2, 19, 14, 22}}, {3});
      EXPECT_THAT(compiled_text(f, {{2, 19, 14, 22}}), Not(ContainsRegex("gather|scatter")));
    }
  }
}

// Operands: an image, two weights, and a scale for each channel.
Tensor residual_block(const Tensors& x) {
  const auto normalize = [&](const Tensor& y) {
    const Tensor centered = y - mean(y, {0, 2, 3}, true);
    return centered * (rsqrt(mean(square(centered), {0, 2, 3}, true) + 1) * x[3]);
  };
  const Tensor first = tanh(normalize(conv2d(x[0], x[1], {}, {.padding = 1})));
  const Tensor joined = concat({first, interpolate(avg_pool2d(first, 2), {10, 12})}, 1);
  return mean(normalize(conv2d(joined, x[2], {}, {.padding = 1})) * first, {2, 3});
}

std::vector<Shape> block_shapes() {
  return {{3, 2, 10, 12}, {5, 2, 3, 3}, {5, 10, 3, 3}, {5, 1, 1}};
}

TEST(Layout, StaysChannelsLastFromLayerToLayer) {
  expect_as_interpreted(residual_block, block_shapes(), {3});
  const std::string fused = compiled_text(residual_block, block_shapes(), "fused");
  EXPECT_THAT(fused, ContainsRegex("f32\\[3,10,12,5\\] = tanh"));
  EXPECT_THAT(fused, Not(ContainsRegex("f32\\[3,5,10,12\\][^=\n]* = fusion")));
}

TEST(Layout, HoldsUnderABudgetAndACheckpoint) {
  expect_as_interpreted(residual_block, block_shapes(), {3}, /*squeeze=*/true);
  expect_as_interpreted([](const Tensors& x) { return checkpoint(residual_block)(x); },
                        block_shapes(), {1});
}

TEST(Layout, HoldsInAScan) {
  expect_as_interpreted(
      [](const Tensors& x) {
        const auto cell = [&](const Tensor& state, const Tensor& frame) {
          const Tensor next = tanh(conv2d(state, x[2], {}, {.padding = 1}) * 0.05 + frame);
          return std::pair{next, avg_pool2d(next, 2)};
        };
        return scan(cell, x[0], x[1]).second;
      },
      {{2, 4, 6, 5}, {3, 2, 4, 6, 5}, {4, 4, 3, 3}}, {1, 3});
}

TEST(Layout, FollowsViews) {
  const std::vector<std::function<Tensor(const Tensor&)>> views = {
      [](const Tensor& y) { return reshape(y, {2, 6 * 4 * 6}); },
      [](const Tensor& y) { return reshape(y, {12, 1, 2, 12}); },
      [](const Tensor& y) { return softmax(reshape(y, {2, 2, 3, 24}), 2); },
      [](const Tensor& y) {
        return reshape(transpose(reshape(y, {2, 2, 3, 4, 6}), 1, 2), y.shape());
      },
      [](const Tensor& y) { return y * transpose(y, 1, 3) + reshape(arange(4), {4, 1}); },
      [](const Tensor& y) { return cumsum(pad(slice(y, 1, 1, 4), 3, 1, 2), 2); },
  };
  for (const auto& view : views) {
    expect_as_interpreted([&](const Tensors& x) { return sin(view(avg_pool2d(x[0], 2))); },
                          {{2, 6, 8, 12}}, {1});
  }
}

}  // namespace
}  // namespace gradatim

// Attention on the GPU, against the CPU. On a real card, these tests are the only check of
// libgradatim_cudnn.so.
#include "support/attention.h"

#include <gradatim/gradatim.h>

#include "cuda/compare_devices.h"
#include "support/budget.h"

namespace gradatim {
namespace {

using Operands = std::vector<Tensor>;

// A few roundings to the dtype, as a share of a result's largest element.
double attention_tolerance(DType dtype) {
  return dtype == DType::bf16  ? 2e-2
         : dtype == DType::f16 ? 3e-3
         : dtype == DType::f32 ? 2e-5
                               : 1e-11;
}

// As projections leave them: [batch, length, heads, width].
Operands by_token(Operands tensors) {
  for (Tensor& x : tensors) x = transpose(x, 1, 2);
  return tensors;
}

// In both layouts. Returns the number of calls of cuDNN.
int check_attention(const AttentionShape& shape, const AttentionOptions& options,
                    DType dtype = DType::bf16) {
  SCOPED_TRACE(testing::PrintToString(Shape{shape.batch, shape.heads, shape.key_heads,
                                            shape.queries, shape.keys, shape.key_width}));
  const Operands operands = shape.operands(dtype);
  Operands transposed = by_token(operands);
  for (Tensor& x : transposed) x = stored(x);
  const double tolerance = attention_tolerance(dtype);
  compare_devices([&] { return with_gradients(operands, options); }, tolerance);
  return compare_devices([&] { return by_token(with_gradients(by_token(transposed), options)); },
                         tolerance);
}

TEST(GpuAttention, CudnnTakesCausalAndGroupedHalves) {
  EXPECT_EQ(check_attention({2, 6, 2, 203, 203, 64, 64}, {.causal = true}), 2);
  EXPECT_EQ(check_attention({1, 4, 1, 37, 37, 128, 128}, {.causal = true}, DType::f16), 2);
  EXPECT_EQ(check_attention({3, 1, 1, 2, 2, 8, 8}, {.causal = true}), 2);
}

TEST(GpuAttention, CudnnTakesUnequalLengthsAndWidths) {
  EXPECT_EQ(check_attention({2, 2, 2, 70, 19, 24, 40}, {.scale = 0.3}), 2);
  EXPECT_EQ(check_attention({1, 4, 2, 21, 150, 32, 32}, {.causal = true}), 2);
}

TEST(GpuAttention, CudnnTakesAWindow) {
  EXPECT_EQ(check_attention({1, 2, 1, 150, 150, 32, 32}, {.causal = true, .window = 3}), 2);
  EXPECT_EQ(check_attention({1, 2, 1, 40, 150, 32, 32}, {.causal = true, .window = 70}), 2);
}

TEST(GpuAttention, CudnnGetsCopiesOfWhatItCannotRead) {
  const auto half = [](const Shape& shape, double phase) {
    return stored(astype(wavy(shape, phase), DType::bf16));
  };
  const Tensor wide = half({2, 2, 9, 28}, 0);
  const Tensor columns = half({2, 2, 8, 9}, 1);
  const Tensor shared = half({2, 9, 8}, 2);
  const Tensor joined = half({2, 2, 9, 24}, 3);
  const auto calls = [&](const std::function<Operands()>& operands) {
    return compare_devices([&] { return with_gradients(operands(), {.causal = true}); }, 2e-2);
  };
  // Rows that are not aligned, rows that are not dense, a broadcast, and a constant.
  EXPECT_EQ(calls([&]() -> Operands {
              return {slice(wide, 3, 0, 8), transpose(columns, 2, 3), shared,
                      ones({2, 2, 9, 8}, DType::bf16)};
            }),
            2);
  // Parts of one projection, one of which starts at an odd place.
  EXPECT_EQ(calls([&]() -> Operands {
              return {slice(joined, 3, 0, 8), slice(joined, 3, 8, 16), slice(joined, 3, 15, 23),
                      slice(joined, 3, 16, 24)};
            }),
            2);
}

// cuDNN pads each head to 128 x 128 scores, so many short ones fill the workspace. The second
// call's log-sum-exp then starts at an odd place.
TEST(GpuAttention, ALargeBackwardPassTakesSeveralCalls) {
  EXPECT_EQ(check_attention({4001, 3, 1, 3, 3, 8, 8}, {.causal = true}), 1 + 2);
  EXPECT_EQ(check_attention({1, 12'002, 6001, 3, 3, 8, 8}, {.causal = true}), 1 + 2);
}

TEST(GpuAttention, ChunksTakeTheRest) {
  EXPECT_EQ(check_attention({2, 5, 1, 37, 37, 14, 14}, {.causal = true}), 0);
  EXPECT_EQ(check_attention({1, 2, 1, 140, 140, 256, 256}, {.causal = true}), 0);
  EXPECT_EQ(check_attention({1, 2, 1, 1, 50, 16, 16}, {.causal = true}, DType::f16), 0);
  EXPECT_EQ(check_attention({1, 2, 2, 150, 40, 8, 8}, {.causal = true}, DType::f32), 0);
  EXPECT_EQ(check_attention({1, 2, 1, 20, 30, 5, 3}, {}, DType::f64), 0);
}

// In f16, the first cotangent would vanish and the second overflow.
TEST(GpuAttention, HalvesThatTheUserWidenedStayF32) {
  for (const DType half : {DType::f16, DType::bf16}) {
    const Operands narrow = AttentionShape{1, 2, 1, 20, 20, 16, 16}.operands(half);
    for (const double size : {1e-9, 1e5}) {
      const auto widened = [&] {
        Operands wide;
        for (const Tensor& x : narrow) wide.push_back(astype(x, DType::f32));
        wide.back() = wide.back() * size;
        return with_gradients(wide, {.causal = true});
      };
      EXPECT_EQ(compare_devices(widened, attention_tolerance(DType::f32)), 0);
    }
  }
}

TEST(GpuAttention, ChunksMaskAndDropAsTheCpuDoes) {
  const AttentionShape shape{2, 2, 1, 140, 140, 8, 8};
  const Tensor documents = stored(cumsum(wavy({2, 140}) > 0.99, 1));
  const Tensor mask = stored(wavy({140, 140}) > -0.5);
  EXPECT_EQ(check_attention(shape, {.causal = true, .documents = documents}), 0);
  EXPECT_EQ(check_attention(shape, {.mask = mask}, DType::f32), 0);
  EXPECT_EQ(check_attention(shape, {.causal = true, .dropout = 0.25, .window = 20}, DType::f32), 0);
}

// Three layers of self-attention in two heads, from f32 weights.
struct AttentionStack {
  static Tensor layer(const Tensor& x, const Tensor& weight) {
    Operands qkv = chunk(linear(x, weight), 3, -1);
    for (Tensor& part : qkv) part = transpose(reshape(part, {2, 40, 2, 16}), 1, 2);
    const Tensor heads = attention(qkv[0], qkv[1], qkv[2], {.causal = true});
    return x + reshape(transpose(heads, 1, 2), x.shape());
  }

  Operands with_gradient(const Tensor& output) const {
    return {output, grad(sum(square(output)), weights)};
  }

  Tensor input = stored(astype(wavy({2, 40, 32}), DType::f32));
  Tensor weights = stored(astype(wavy({3, 96, 32}, 1) * 0.2, DType::f32));
};

TEST(GpuAttention, InBf16WithScansCheckpointsAndABudget) {
  const AttentionStack stack;
  const auto unrolled = [&](const auto& layer) {
    Tensor x = stack.input;
    for (const Tensor& weight : chunk(stack.weights, 3, 0)) x = layer(x, squeeze(weight, 0));
    return stack.with_gradient(x);
  };
  const auto plain = [&] { return unrolled(AttentionStack::layer); };
  const auto checkpointed = [&] { return unrolled(checkpoint(&AttentionStack::layer)); };
  const auto scanned = [&] {
    const auto step = [](const Tensor& x, const Tensor& weight) {
      return std::pair{AttentionStack::layer(x, weight), sum(x)};
    };
    return stack.with_gradient(scan(step, stack.input, stack.weights).first);
  };
  CompileOptions options{.precision = DType::bf16, .device = Device::cuda()};
  EXPECT_EQ(compare_devices(plain, 3e-2, options), 3 * 2);
  EXPECT_EQ(compare_devices(checkpointed, 3e-2, options), 3 * 3);
  EXPECT_EQ(compare_devices(scanned, 3e-2, options), 2);
  options.memory_budget = least_budget(plain, options);
  EXPECT_GE(compare_devices(plain, 3e-2, options), 3 * 2);
}

TEST(GpuAttention, AtTheSizesOfRealModels) {
  if (is_simulated()) GTEST_SKIP() << "it would take the simulated GPU minutes";
  EXPECT_EQ(check_attention({8, 9, 3, 1024, 1024, 64, 64}, {.causal = true}), 2);
  EXPECT_EQ(check_attention({2, 32, 8, 2048, 2048, 64, 64}, {.causal = true}), 1 + 2);
  EXPECT_EQ(check_attention({1, 8, 2, 8192, 8192, 128, 128}, {.causal = true}), 1 + 2);
  EXPECT_EQ(check_attention({2, 9, 3, 1024, 1024, 64, 64}, {.causal = true, .dropout = 0.1}), 0);
}

// In a new process, since a library is loaded only once.
TEST(GpuAttentionDeathTest, OnlyAProgramThatNeedsCudnnMissesIt) {
  if (!is_simulated()) GTEST_SKIP() << "only the simulated cuDNN can be hidden";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run_without_cudnn = [] {
    setenv("GRADATIM_SIMULATED_NO_CUDNN", "1", /*overwrite=*/1);
    auto step =
        compile([](const Tensor& x) { return attention(x, x, x); }, {.device = Device::cuda()});
    values(step(ones({1, 1, 4, 8})));
    std::cerr << "f32 ran. ";
    try {
      step(ones({1, 1, 4, 8}, DType::bf16));
    } catch (const Error& error) {
      std::cerr << error.what();
      std::_Exit(error.code() == Error::Code::device_unavailable ? 3 : 1);
    }
  };
  EXPECT_EXIT(run_without_cudnn(), testing::ExitedWithCode(3),
              "f32 ran.*libcudnn.so.9 was not found.*make cuda.*pip install");
}

}  // namespace
}  // namespace gradatim

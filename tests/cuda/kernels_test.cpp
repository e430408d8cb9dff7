// The GPU's kernels at the sizes where they change their ways, against the interpreter. The op
// cases and the fuzzer are mostly too small to get there.
#include <gradatim/gradatim.h>

#include "cuda/expect_trial.h"
#include "oracle/dice.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class GpuKernels : public testing::Test {
 protected:
  using Tensors = std::vector<Tensor>;

  Tensor random(const Shape& shape, DType dtype = DType::f32, double low = -1, double high = 1) {
    return oracle::to_tensor(dice_.array({dtype, shape}, low, high));
  }

  // Checks the results, and returns the plan.
  static std::string plan_of(const Tensors& inputs,
                             const std::function<Tensors(const Tensors&)>& function) {
    const oracle::Trial trial = oracle::record(inputs, function(inputs));
    auto step = compile(function, {.device = Device::cuda()});
    expect_trial(trial, step(inputs));
    return step.ir("plan");
  }

 private:
  oracle::Dice dice_{1};
};

std::vector<Tensor> softmax_and_extremes(const std::vector<Tensor>& x, int axis) {
  return {softmax(x[0], axis), amin(x[0], axis)};
}

// From a few lanes to a whole block, with and without vectors, in registers and not.
TEST_F(GpuKernels, ReduceRowsOfEveryLength) {
  for (const std::int64_t length : {2, 7, 24, 33, 576, 1001, 2048, 12'000, 13'001}) {
    SCOPED_TRACE(length);
    EXPECT_THAT(plan_of({random({3, length})}, [](auto& x) { return softmax_and_extremes(x, 1); }),
                AllOf(HasSubstr("rows_"), Not(HasSubstr("chunks"))));
  }
}

TEST_F(GpuKernels, ReduceEveryDTypeAcrossWarps) {
  for (const DType dtype :
       {DType::boolean, DType::u8, DType::i32, DType::i64, DType::bf16, DType::f64}) {
    SCOPED_TRACE(to_string(dtype));
    plan_of({random({2, 1999}, dtype, 0, 100)},
            [](auto& x) { return Tensors{sum(x[0], 1), amax(x[0], 1), amin(x[0], 1)}; });
  }
}

TEST_F(GpuKernels, ReduceLongColumnsInTwoStages) {
  for (const Shape& shape : {Shape{512, 12}, {1009, 7}, {3, 700, 8}}) {
    SCOPED_TRACE(to_string(shape));
    const auto function = [](const Tensors& x) {
      const Tensor y = exp(x[0]) * x[1];
      return Tensors{y, sqrt(abs(sum(y, -2)))};
    };
    EXPECT_THAT(plan_of({random(shape), random({shape.back()})}, function),
                AllOf(HasSubstr("in chunks (columns_"), HasSubstr("totals (rows_")));
  }
}

TEST_F(GpuKernels, SplitEachOfSeveralPasses) {
  const std::string plan =
      plan_of({random({1009, 4})}, [](auto& x) { return softmax_and_extremes(x, 0); });
  EXPECT_GE(count_of(plan, "totals"), 2);
}

TEST_F(GpuKernels, SplitOneLongRowWithItsPositions) {
  const auto function = [](const Tensors& x) { return Tensors{sum(x[0] * arange(x[0].size(0)))}; };
  EXPECT_THAT(plan_of({random({70'001})}, function), HasSubstr("in chunks (rows_"));
}

TEST_F(GpuKernels, ReadSlicesThatAreNotAligned) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    plan_of({random({5, 67}, dtype)}, [](auto& x) {
      const Tensor part = slice(x[0], 1, 1, 65);
      return Tensors{part + slice(x[0], 1, 2, 66), sum(part, 1)};
    });
  }
}

TEST_F(GpuKernels, ScatterWithTheBitsOfTheCpu) {
  for (const std::int64_t count : {1, 2, 37, 1000}) {
    const Tensors inputs{random({11, 24}), random({count, 1}, DType::i64, 0, 10),
                         random({count, 24})};
    const auto function = [](const Tensors& x) { return scatter_add(x[0], 0, x[1], x[2]); };
    EXPECT_EQ(floats(compile(function, {.device = Device::cuda()})(inputs)),
              floats(function(inputs)));
  }
}

TEST_F(GpuKernels, SumLongRunsByWarps) {
  for (const int axis : {0, 1}) {
    plan_of({random({45, 100}), random({45, 100}, DType::i32, -9, 9)},
            [&](auto& x) { return Tensors{cumsum(x[0], axis), cumsum(x[1], axis)}; });
  }
}

TEST_F(GpuKernels, GiveProductsToTheLibraryAsTheyLie) {
  for (const char* spec : {"bmk,bkn->bmn", "bkm,bkn->bmn", "bmk,bnk->bmn", "bkm,bnk->bmn"}) {
    SCOPED_TRACE(spec);
    for (const DType dtype : {DType::f32, DType::f64}) {
      const auto function = [&](const Tensors& x) { return Tensors{einsum(spec, {x[0], x[1]})}; };
      EXPECT_THAT(plan_of({random({2, 23, 23}, dtype), random({2, 23, 23}, dtype)}, function),
                  AllOf(HasSubstr("cuBLASLt"), Not(HasSubstr("copy"))));
    }
  }
}

TEST_F(GpuKernels, CopyOperandsThatTheLibraryCannotRead) {
  const auto function = [](const Tensors& x) {
    return Tensors{matmul(slice(x[0], 1, 0, 60, 2), flip(x[1], 0)),
                   einsum("akb,kc->acb", {x[2], x[1]})};
  };
  EXPECT_THAT(plan_of({random({20, 60}), random({30, 21}), random({4, 30, 5})}, function),
              AllOf(HasSubstr("cuBLASLt"), HasSubstr("copy")));
}

TEST_F(GpuKernels, MultiplyIntegersInALoopNest) {
  const auto function = [](const Tensors& x) { return Tensors{matmul(x[0], x[1])}; };
  EXPECT_THAT(plan_of({random({20, 300}, DType::i32, -9, 9), random({300, 21}, DType::i32, -9, 9)},
                      function),
              Not(HasSubstr("cuBLASLt")));
}

TEST_F(GpuKernels, PadLargeHalfProductsOfOddWidths) {
  const Tensors inputs{random({256, 257}), random({257, 259})};
  const auto function = [](const Tensors& x) { return matmul(x[0], x[1]); };
  auto step = compile(function, {.precision = DType::bf16, .device = Device::cuda()});
  // The results are rounded to bf16, whose steps are this large here.
  EXPECT_THAT(values(step(inputs)),
              near(values(compile(function, {.precision = DType::bf16})(inputs)), 0.13));
  EXPECT_GE(count_of(step.ir("plan"), ": copy"), 3);
}

TEST_F(GpuKernels, UpdateManySmallTensorsInOneLaunch) {
  std::vector<Buffer> buffers;
  for (int i = 0; i < 40; ++i) buffers.emplace_back(evaluate(full({12}, i, DType::f32)));
  auto step = compile(
      [&] {
        for (int i = 0; i < 40; ++i) buffers[i] = buffers[i] * (i + 2);
      },
      {.device = Device::cuda()});
  step();
  for (int i = 0; i < 40; ++i) EXPECT_EQ(values(buffers[i]), Values(12, i * (i + 2)));
  EXPECT_EQ(count_of(step.ir("plan"), "pointwise_"), 2);
}

TEST_F(GpuKernels, KeepALibraryFromWritingStateInAStepThatFails) {
  const Tensor x = random({32, 32});
  Buffer state(zeros({32, 32}));
  auto step = compile(
      [&](const Tensor& ok) {
        check(ok, "it is not ok");
        state = matmul(x, x);
      },
      {.device = Device::cuda()});
  EXPECT_THAT([&] { step(scalar(false)); }, fails_with("it is not ok"));
  EXPECT_EQ(values(state), Values(32 * 32, 0));
  step(scalar(true));
  EXPECT_THAT(values(state), near(values(matmul(x, x)), 1e-4));
}

}  // namespace
}  // namespace gradatim

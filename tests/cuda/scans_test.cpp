// Scans on the GPU: which become one kernel, and the ways in which such a kernel can be laid out.
#include <gradatim/gradatim.h>

#include "cells.h"
#include "cuda/compare_devices.h"

namespace gradatim {
namespace {

struct Recurrence {
  using Tensors = std::vector<Tensor>;

  Recurrence(std::function<Tensor(const Tensors&, const Tensors&)> of,
             const std::vector<Shape>& weight_shapes, const std::vector<Shape>& step_shapes,
             std::int64_t length, DType dtype = DType::f32)
      : loss(std::move(of)) {
    manual_seed(1);
    for (const Shape& shape : weight_shapes) weights.push_back(evaluate(0.1 * randn(shape, dtype)));
    for (Shape shape : step_shapes) {
      shape.insert(shape.begin(), length);
      xs.push_back(evaluate(randn(shape, dtype)));
    }
  }

  // The loss, and all its gradients.
  Tensors operator()() const {
    Tensors all = weights;
    all.insert(all.end(), xs.begin(), xs.end());
    const Tensor value = loss(weights, xs);
    all = grad(value, all);
    all.push_back(value);
    return all;
  }

  std::string plan(CompileOptions options = {}) const {
    options.device = Device::cuda_for_planning();
    auto step = compile(std::cref(*this), options);
    step.prepare();
    return step.ir("plan");
  }

  std::function<Tensor(const Tensors&, const Tensors&)> loss;
  Tensors weights;
  Tensors xs;
};

std::vector<Recurrence> example_cells(std::int64_t length, std::int64_t batch) {
  return {{cells::gru, {{64, 192}, {64, 192}}, {{batch, 64}}, length},
          {cells::lstm, {{64, 256}, {64, 256}, {256}}, {{batch, 64}}, length},
          {cells::ssm, {{64, 16}}, {{batch, 64}, {batch, 64}, {batch, 16}, {batch, 16}}, length},
          {cells::rk4, {{4, 32}, {32}, {32, 4}}, {{batch, 4}}, length, DType::f64}};
}

int scan_kernels_in(const std::string& plan) { return count_of(plan, "(scan_"); }

TEST(GpuScans, TheExampleCellsAreOneKernelEachWay) {
  for (const Recurrence& cell : example_cells(5, 3)) {
    EXPECT_EQ(scan_kernels_in(cell.plan()), 2);
    compare_devices(cell, 1e-4);
  }
}

TEST(GpuScans, InBf16) {
  const Recurrence cell = example_cells(4, 2)[1];
  EXPECT_EQ(scan_kernels_in(cell.plan({.precision = DType::bf16})), 2);
  compare_devices(cell, 3e-2, {.precision = DType::bf16});
}

TEST(GpuScans, ChannelsAreRowsToo) {
  const Recurrence cell(cells::ssm, {{256, 16}}, {{4, 256}, {4, 256}, {4, 16}, {4, 16}}, 8);
  EXPECT_THAT(cell.plan(), testing::AllOf(testing::HasSubstr("128 blocks of 128 threads"),
                                          testing::HasSubstr("64 blocks of 256 threads")));
}

TEST(GpuScans, ALargeBatchMayHaveNoSmallFactor) {
  const auto gru = [](std::int64_t batch) {
    return Recurrence(cells::gru, {{4, 12}, {4, 12}}, {{batch, 4}}, 2);
  };
  EXPECT_EQ(scan_kernels_in(gru(4099).plan()), 2);
  EXPECT_EQ(scan_kernels_in(gru(2 * 5003).plan()), 2);
}

Tensor plain_rnn(const std::vector<Tensor>& w, const std::vector<Tensor>& xs) {
  const auto step = [&](const Tensor& h, const Tensor& x) {
    const Tensor next = tanh(matmul(h, w[0]) + x);
    return std::pair{next, next};
  };
  return mean(square(scan(step, ones({xs[0].size(1), xs[0].size(2)}), xs[0]).second));
}

TEST(GpuScans, TheOperandsOfAWeightsGradientDoNotTieTheRowsTogether) {
  // They are rounded.
  const Recurrence wide(plain_rnn, {{64, 64}}, {{256, 64}}, 2);
  EXPECT_EQ(scan_kernels_in(wide.plan({.precision = DType::bf16})), 2);
  // They are cut into ranges of rows, with a rest.
  const Recurrence tall(plain_rnn, {{2, 2}}, {{10000, 2}}, 2);
  EXPECT_EQ(scan_kernels_in(tall.plan()), 2);
  compare_devices(tall, 1e-4);
}

TEST(GpuScans, WeightsMayOutgrowTheRegisters) {
  const Recurrence cell(cells::lstm, {{128, 512}, {128, 512}, {512}}, {{2, 128}}, 3);
  EXPECT_EQ(scan_kernels_in(cell.plan()), 2);
  compare_devices(cell, 1e-4);
}

TEST(GpuScans, TemporariesMayOutgrowSharedMemory) {
  const auto loss = [](const std::vector<Tensor>& w, const std::vector<Tensor>& xs) {
    const auto step = [&](const Tensor& h, const Tensor& x) {
      const Tensor a = softmax(flip(h, 1) + x);
      const Tensor b = layer_norm(flip(a, 1) * w[0] + h);
      return std::pair{flip(b, 1) + a + h * 0.5, sum(b * x, 1)};
    };
    return mean(square(scan(step, ones({2, 4000}), xs[0]).second));
  };
  const Recurrence cell(loss, {{4000}}, {{2, 4000}}, 2);
  const std::string plan = cell.plan();
  EXPECT_EQ(scan_kernels_in(plan), 2);
  EXPECT_THAT(plan, testing::ContainsRegex("scan_[^\n]*\n(  [^\n]*\n)*    uses u8"));
  compare_devices(cell, 1e-3);
}

TEST(GpuScans, ASmallScanInACellJoinsItsKernel) {
  const auto loss = [](const std::vector<Tensor>& w, const std::vector<Tensor>& xs) {
    const auto step = [&](const Tensor& h, const Tensor& x) {
      const auto flow = [&](const Tensor& y, std::tuple<> none) {
        return std::pair{y + 0.1 * tanh(matmul(y, w[0]) + x), none};
      };
      const Tensor next = scan(flow, h, {}, {.length = 3}).first;
      return std::pair{next, next};
    };
    return mean(square(scan(step, ones({3, 12}), xs[0]).second));
  };
  const Recurrence cell(loss, {{12, 12}}, {{3, 12}}, 4);
  EXPECT_EQ(scan_kernels_in(cell.plan()), 2);
  compare_devices(cell, 1e-4);
}

TEST(GpuScans, AWideCellKeepsItsProductsInTheLibrary) {
  const Recurrence cell(cells::lstm, {{160, 640}, {160, 640}, {640}}, {{2, 160}}, 3);
  const std::string plan = cell.plan();
  EXPECT_EQ(scan_kernels_in(plan), 0);
  // One in each step, each way. Those of the xs and of the weights' gradients are outside.
  EXPECT_EQ(count_of(plan, "| 0: matmul") + count_of(plan, "| 1: matmul"), 2) << plan;
  EXPECT_EQ(count_of(plan, "(cuBLASLt)"), 6) << plan;
  // All the rest of a step is one kernel.
  EXPECT_EQ(count_of(plan, "  | "), 4) << plan;
  compare_devices(cell, 1e-4);
}

TEST(GpuScans, SnapshotsFitABudget) {
  const auto loss = [](const std::vector<Tensor>& w, const std::vector<Tensor>& xs) {
    const auto step = [&](const Tensor& h, const Tensor& x) {
      return std::pair{h * 0.9 + sin(h * w[0] + x) * 0.1, std::tuple{}};
    };
    return mean(square(scan(step, ones({2, 1024}), xs[0]).first));
  };
  const Recurrence cell(loss, {{1024}}, {{2, 1}}, 100);
  // Less than the carries of half the steps.
  const CompileOptions options{.memory_budget = 50 * 2 * 1024 * 4};
  EXPECT_GE(scan_kernels_in(cell.plan(options)), 3);
  compare_devices(cell, 1e-4, options);
}

TEST(GpuScans, ABadIndexInAKernelFailsTheStepAndChangesNoState) {
  Buffer position{zeros({2}, DType::i64)};
  auto step = compile(
      [&](const Tensor& successors) {
        const auto follow = [&](const Tensor& at, std::tuple<> none) {
          return std::pair{take(successors, at), none};
        };
        position = scan(follow, position.value(), {}, {.length = 3}).first;
      },
      {.device = Device::cuda()});
  const auto table = [](const std::vector<std::int64_t>& entries) { return tensor(entries, {4}); };
  step(table({1, 2, 3, 0}));
  EXPECT_EQ(scan_kernels_in(step.ir("plan")), 1);
  EXPECT_EQ(values(position), Values(2, 3));
  EXPECT_THAT([&] { step(table({7, 2, 3, 0})); }, fails_with("index 7"));
  EXPECT_EQ(values(position), Values(2, 3));
}

}  // namespace
}  // namespace gradatim

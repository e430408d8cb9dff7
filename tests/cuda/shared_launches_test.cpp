// Kernels that do the work of several, against the interpreter or the CPU.
#include <gradatim/gradatim.h>

#include <random>
#include <set>

#include "cuda/expect_trial.h"
#include "lowering/view.h"
#include "oracle/dice.h"
#include "support/small_models.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

// Checks the results against the interpreter.
Report checked_report(
    const std::vector<Tensor>& inputs,
    const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function) {
  const oracle::Trial trial = oracle::record(inputs, function(inputs));
  auto step = compile(function, {.device = Device::cuda()});
  expect_trial(trial, step(inputs));
  return step.report();
}

std::vector<Tensor> rows_and_column_sums(const std::vector<Tensor>& x) {
  const Tensor rows = x[0] * mean(x[0] * x[1], -1, /*keep_dims=*/true);
  return {rows, sum(x[0] * exp(x[1]), -2)};
}

// From a few lanes to several warps for a row, with and without vectors and whole warps.
TEST(GpuColumnSums, NeedNoPassOfTheirOwn) {
  oracle::Dice dice(1);
  for (const Shape& shape : {Shape{6, 5}, {3, 10, 24}, {4, 576}, {6, 1001}, {2, 4, 2048}}) {
    SCOPED_TRACE(to_string(shape));
    const auto input = [&] { return oracle::to_tensor(dice.array({DType::f32, shape}, -1, 1)); };
    const Report report = checked_report({input(), input()}, rows_and_column_sums);
    // Two operands, one result and the partial sums, where a second pass would make it five.
    EXPECT_LT(report.kernel_bytes_moved, 4.5 * 4 * numel(shape));
  }
}

TEST(GpuColumnSums, AreTakenSeveralAtOnceAndOfEightRows) {
  oracle::Dice dice(4);
  const auto input = [&](const Shape& shape) {
    return oracle::to_tensor(dice.array({DType::f32, shape}, -1, 1));
  };
  checked_report({input({2, 6, 40}), input({2, 6, 40})}, [](const std::vector<Tensor>& x) {
    std::vector<Tensor> results = rows_and_column_sums(x);
    results.push_back(sum(x[0] - x[1], {0, 1}));
    return results;
  });
  const Shape tall{8200, 25};
  EXPECT_LT(checked_report({input(tall), input(tall)}, rows_and_column_sums).kernel_bytes_moved,
            3.4 * 4 * numel(tall));
}

TEST(GpuColumnSums, KeepTheirPassForOddOrLongRowsAndTermsThatAreKept) {
  oracle::Dice dice(2);
  for (const Shape& shape : {Shape{7, 24}, {2, 24}, {4, 4100}, {8, 24}}) {
    SCOPED_TRACE(to_string(shape));
    const auto input = [&] { return oracle::to_tensor(dice.array({DType::f32, shape}, -1, 1)); };
    checked_report({input(), input()}, rows_and_column_sums);
    checked_report({input()}, [](const std::vector<Tensor>& x) {
      const Tensor rows = softmax(x[0], 1);
      return std::vector{sum(rows, 0), cumsum(rows, 1)};
    });
  }
}

// The parts of concats are written in place, so nests share buffers that they must not race on.
TEST(GpuBatches, OfRandomSlicesAndConcatsFollowTheInterpreter) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    oracle::Dice dice(seed);
    const auto function = [seed](std::vector<Tensor> made) {
      std::mt19937 choose(seed);
      const auto any = [&] { return made[choose() % made.size()]; };
      for (int i = 0; i < 8; ++i) {
        const int axis = static_cast<int>(choose() % 2);
        const auto cut = static_cast<std::int64_t>(1 + choose() % 7);
        const Tensor front = sin(slice(any(), axis, 8 - cut, 8));
        const Tensor back = slice(any(), axis, cut, 8) * 0.5;
        made.push_back(concat({front, back}, axis));
        if (choose() % 3 == 0) made.push_back(transpose(any()) - made.back());
      }
      return std::vector{made.back(), any(), any()};
    };
    checked_report({oracle::to_tensor(dice.array({DType::f32, {8, 8}}, -1, 1))}, function);
  }
}

TEST(GpuBatches, TakeViewsForDisjointOnlyIfTheyAre) {
  std::mt19937 dice(3);
  const auto below = [&](std::int64_t end) { return static_cast<std::int64_t>(dice() % end); };
  const auto random_view = [&] {
    lowering::View view = lowering::View::dense({0}, {DType::u8, {4, 3, 6}});
    if (below(2) == 0) view = *view.reshaped({2, 9, 4});
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t extent = view.type.shape[axis];
      const std::int64_t start = below(extent);
      const std::int64_t step = std::array{1, 1, 2, -1}[below(4)];
      const std::int64_t most = step < 0 ? start + 1 : ceil_div(extent - start, step);
      view = view.sliced(axis, start, 1 + below(most), step);
    }
    return view;
  };
  int interleaved = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const std::array views{random_view(), random_view()};
    std::array<std::set<std::intptr_t>, 2> bytes;
    for (int i = 0; i < 2; ++i) {
      const lowering::Loops loops = lowering::loops_over(views[i].type.shape, {&views[i], 1});
      for (std::int64_t element = 0; element < views[i].type.numel(); ++element) {
        std::intptr_t offset = views[i].address.offset;
        lowering::advance(loops, element, {&offset, 1});
        bytes[i].insert(offset);
      }
    }
    if (views[0].may_overlap(views[1])) continue;
    for (const std::intptr_t offset : bytes[0]) ASSERT_FALSE(bytes[1].contains(offset));
    if (*bytes[0].begin() < *bytes[1].rbegin() && *bytes[1].begin() < *bytes[0].rbegin())
      ++interleaved;
  }
  EXPECT_GT(interleaved, 100);
}

TEST(GpuBf16, GivesTheGradientsOfF32AndRoundsAlikeUnderABudget) {
  for (const auto& [family, has_adapters] :
       {std::pair{Family::llama, false}, {Family::llama, true}, {Family::gpt2, false}}) {
    const auto model = small_model(family);
    if (has_adapters) {
      nn::add_lora(*model, {.rank = 8});
      for (Parameter* parameter : model->parameters()) {
        if (!parameter->frozen()) *parameter = evaluate(randn(parameter->shape()) / 8);
      }
    }
    const Tensor ids = evaluate(reshape(remainder(arange(32) * arange(32), 19), {2, 16}));
    const auto gradients = [&] {
      std::vector<Tensor> parts;
      for (const Gradient& part : grad(model->loss(ids, ids), *model))
        parts.push_back(reshape(part.value, {-1}));
      return concat(parts, 0);
    };
    CompileOptions options{.precision = DType::bf16, .device = Device::cuda()};
    auto fastest = compile(gradients, options);
    const Tensor found = fastest();
    const Tensor expected = compile(gradients)();
    EXPECT_LT(sqrt(sum(square(found - expected)) / sum(square(expected))).item<float>(), 0.05);

    options.memory_budget = fastest.tradeoffs().back().peak_bytes;
    EXPECT_LT(options.memory_budget, fastest.report().peak_bytes());
    // Only the order of sums in f32 may differ.
    EXPECT_THAT(values(compile(gradients, options)()), near(values(found), 1e-6));
  }
}

// A layer has 12 products, 8 kernels of its own, and 2 calls of cuDNN that count as 4 each. The
// conversions, norms and updates of its weights share launches with those of the other layers.
TEST(GpuPlans, LaunchAFixedFewKernelsForEachLayer) {
  const auto launches_with = [](std::int64_t layers) {
    nn::LlamaForCausalLM model({.vocab_size = 4096,
                                .hidden_size = 64,
                                .intermediate_size = 128,
                                .num_hidden_layers = layers,
                                .num_attention_heads = 4,
                                .num_key_value_heads = 2});
    AdamW optimizer(model, {.clip = 1});
    auto step =
        compile([&](const Tensor& ids) { optimizer.update(grad(model.loss(ids, ids), model)); },
                {.precision = DType::bf16, .device = Device::cuda_for_planning()});
    step.prepare(zeros({4, 64}, DType::i64));
    return step.report().launches;
  };
  EXPECT_EQ(launches_with(3) - launches_with(2), 28);
}

}  // namespace
}  // namespace gradatim

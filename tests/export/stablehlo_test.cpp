#include <gradatim/gradatim.h>

#include <algorithm>

#include "compile/plan/to_stablehlo.h"
#include "export/mlir.h"
#include "ir/text.h"
#include "oracle/compare.h"
#include "oracle/xla.h"
#include "support/budget.h"
#include "support/tensors.h"

namespace gradatim {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string stablehlo_of(std::string_view text) {
  return detail::to_stablehlo(ir::parse(text), {});
}

Tensor deep_loss(const Tensor& x, const Tensor& w) {
  Tensor y = x;
  for (int i = 0; i < 6; ++i) y = tanh(matmul(y, w));
  return sum(y);
}

TEST(StableHlo, HasACheckpointsBarrierWithTheSameOperands) {
  const auto block = [](const Tensor& x, const Tensor& w, const Tensor& b) {
    return tanh(matmul(x, w) + b);
  };
  auto step = compile([&](const Tensor& x, const Tensor& w, const Tensor& b) {
    return grad(sum(checkpoint(block)(x, w, b)), {x, w, b});
  });
  step.prepare(ones({2, 3}), ones({3, 4}), ones({4}));

  const ir::Graph graph = ir::parse(step.ir("recorded"));
  const ir::Op& barrier =
      *std::ranges::find(graph.ops(), ir::OpKind::optimization_barrier, &ir::Op::kind);
  ASSERT_EQ(barrier.operands.size(), 4);
  // Both number the inputs first. The last operand is the cotangent.
  std::string names;
  std::string types;
  for (const ir::Value operand : barrier.operands) {
    if (graph.producer(operand) == nullptr) names += "%v" + std::to_string(operand) + ", ";
    types += (types.empty() ? "" : ", ") + stablehlo::spell(graph.type(operand));
  }
  const std::string text = step.ir("stablehlo");
  EXPECT_EQ(count_of(text, "stablehlo.optimization_barrier"), 1);
  EXPECT_EQ(count_of(names, "%"), 3);
  EXPECT_THAT(text, testing::ContainsRegex("optimization_barrier\"\\(" + names +
                                           "%v[0-9]+\\) : \\(" + types + "\\)"));
  EXPECT_THAT(text, HasSubstr("loc(\"recompute/tanh\""));
}

TEST(StableHlo, MultipliesInBf16AndSumsInF32) {
  const Tensor w = ones({4, 4});
  auto step = compile(
      [&](const Tensor& xs) {
        const auto cell = [&](const Tensor& h, const Tensor& x) {
          return std::pair(matmul(h + x, w), x);
        };
        return matmul(scan(cell, zeros({2, 4}), xs).first, w);
      },
      {.precision = DType::bf16});
  step.prepare(ones({3, 2, 4}));
  const std::string text = step.ir("stablehlo");
  EXPECT_EQ(count_of(text, "dot_general"), 2);
  EXPECT_EQ(count_of(text, "(tensor<2x4xbf16>, tensor<4x4xbf16>) -> (tensor<2x4xf32>)"), 2) << text;
}

TEST(StableHlo, MultipliesWidenedValuesAsHalvesWhereverTheyWereMoved) {
  const std::string text = stablehlo_of(R"(graph(%a: bf16[3,4,4], %b: bf16[4,4], %h: f16[4,4]) {
    %xs = convert[dtype=f32] %a; %wide = convert[dtype=f32] %b; %other = convert[dtype=f32] %h
    %w = transpose[order=[1,0]] %wide
    %ys = scan[length=3] xs(%x = %xs) consts(%c = %w) {
      %y = contract[spec="mk,kn->mn"] %x, %c; yield %y }
    %mixed = contract[spec="mk,kn->mn"] %w, %other
    %sum = add %w, %w; %changed = contract[spec="mk,kn->mn"] %w, %sum
    %halves = contract[spec="mk,kn->mn"] %other, %other
    return %ys, %mixed, %changed, %halves })");
  EXPECT_EQ(count_of(text, "DEFAULT>]} : (tensor<4x4xbf16>, tensor<4x4xbf16>)"), 1) << text;
  EXPECT_EQ(count_of(text, "HIGHEST>]} : (tensor<4x4xf32>, tensor<4x4xf32>)"), 2);
  EXPECT_EQ(count_of(text, "HIGHEST>]} : (tensor<4x4xf16>, tensor<4x4xf16>)"), 1);
}

TEST(StableHlo, SumsHalvesAndF32InF32) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    auto step = compile(
        [](const Tensor& x, const Tensor& rows) {
          return std::tuple(sum(x), cumsum(x, 0), scatter_add(x, 0, rows, x));
        },
        {.precision = DType::bf16});
    step.prepare(ones({4, 3}, dtype), zeros({4, 3}, DType::i64));
    const std::string text = step.ir("stablehlo");
    EXPECT_EQ(count_of(text, "stablehlo.add"), 3);
    EXPECT_EQ(count_of(text, ": (tensor<f32>, tensor<f32>) -> (tensor<f32>)"), 3) << text;
    EXPECT_THAT(text, Not(HasSubstr("f64")));
  }
}

TEST(StableHlo, DonatesStateAndNamesItsInputs) {
  Buffer total(zeros({2}));
  ExportedStep step;
  step.add_state("a \"total\"", total);
  step.add(
      "main",
      [&](const Tensor& x) {
        const Scope scope("in\\side");
        return Tensor(total = total + x);
      },
      ones({2}));
  const std::string text = step.ir("stablehlo");
  EXPECT_THAT(
      text, HasSubstr(R"(%v0: tensor<2xf32> {tf.aliasing_output = 1 : i32} loc("a \22total\22"))"));
  EXPECT_THAT(text, HasSubstr(R"(%v1: tensor<2xf32> loc("input"))"));
  EXPECT_THAT(text, HasSubstr("-> (tensor<2xf32>, tensor<2xf32>, tensor<i1>)"));
  EXPECT_THAT(text, HasSubstr(R"(loc("forward/in\5Cside/add"(")"));
  EXPECT_THAT(text, Not(HasSubstr("select")));
}

TEST(StableHlo, IsAsLongForALongScanAsForAShortOne) {
  const auto lines = [](const std::string& length) {
    const std::string text =
        stablehlo_of("graph(%x: f32[]) { %y = scan[length=" + length +
                     "] carry(%c = %x) { %n = sin %c; yield %n }; return %y }");
    EXPECT_EQ(count_of(text, "stablehlo.while"), 1);
    return count_of(text, "\n");
  };
  EXPECT_EQ(lines("2"), lines("100000"));
}

class InXla : public testing::Test {
 protected:
  void SetUp() override {
    if (!oracle::has_xla()) GTEST_SKIP();
  }

  static void expect_agreement(const oracle::Trial& trial, std::int64_t budget = 0) {
    const auto [results, ok] = oracle::run_in_xla(trial, budget);
    EXPECT_TRUE(ok);
    EXPECT_EQ(oracle::find_mismatch(trial, results), std::nullopt);
  }
};

TEST_F(InXla, AScanWithItsGradientAndDropout) {
  for (const bool reverse : {false, true}) {
    for (const std::int64_t length : {0, 1, 9}) {
      const Tensor w = wavy({4, 4});
      const Tensor h = wavy({3, 4}, 1);
      const Tensor xs = wavy({length, 3, 4}, 2);
      const auto cell = [&](const Tensor& carry, const Tensor& x) {
        const Tensor next = tanh(matmul(dropout(carry, 0.25), w) + x);
        return std::pair(next, sum(next, 1));
      };
      const auto [last, ys] = scan(cell, h, xs, {.reverse = reverse});
      std::vector<Tensor> outputs = grad(sum(last * last) + sum(sin(ys)), {w, h, xs});
      outputs.insert(outputs.end(), {last, ys});
      expect_agreement(oracle::record({w, h, xs}, outputs));
    }
  }
}

TEST_F(InXla, ProductsOfHalfPrecisionOperands) {
  const ir::Graph graph = ir::parse(R"(graph(%x: f32[3,5,8]) {
    %b = convert[dtype=bf16] %x; %h = convert[dtype=f16] %x
    %batched = contract[spec="bmk,bnk->bmn"] %b, %b; %summed = contract[spec="bkm,bkn->nm"] %h, %h
    %dots = contract[spec="bmk,bmk->bm"] %b, %b; %mixed = contract[spec="bmk,bnk->mn"] %x, %b
    %rounded = contract[dtype=bf16, spec="bmk,bnk->bmn"] %b, %b
    return %batched, %summed, %dots, %mixed, %rounded })");
  expect_agreement({graph, {oracle::to_array(astype(wavy({3, 5, 8}), DType::f32))}});
}

// Its weights, and the gradient of its scores, are rounded as on a GPU.
TEST_F(InXla, AttentionOnHalvesMultipliesHalves) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const Tensor q = evaluate(astype(wavy({2, 4, 9, 8}), dtype));
    const Tensor k = evaluate(astype(wavy({2, 2, 9, 8}, 1), dtype));
    const Tensor v = evaluate(astype(wavy({2, 2, 9, 8}, 2), dtype));
    const Tensor y = attention(q, k, v, {.causal = true});
    std::vector<Tensor> outputs = grad(sum(sin(y)), {q, k, v});
    outputs.push_back(y);
    const oracle::Trial trial = oracle::record({q, k, v}, outputs);
    const std::string text = detail::to_stablehlo(trial.graph, {});
    EXPECT_GE(count_of(text, "dot_general"), 6);
    EXPECT_THAT(text, Not(testing::ContainsRegex("dot_general[^\n]*xf32>, ")));
    expect_agreement(trial);
  }
}

TEST_F(InXla, AHalfProductMayBeTransposedByAnyOp) {
  for (const char* use :
       {R"(%y = transpose[order=[1,0]] %p)", R"(%y = contract[spec="mn,bmk->bnk"] %p, %c)",
        R"(%y = gather[axis=1] %p, %i)", R"(%y = cumsum[axis=0] %p)",
        R"(%y = reduce_sum[axes=[0]] %p)", R"(%y = scatter_add[axis=1] %p, %i, %ones)"}) {
    SCOPED_TRACE(use);
    const ir::Graph graph = ir::parse(std::string(R"(
      graph(%x: f32[37,6], %w: f32[6,19], %c: f32[2,37,2], %i: i64[37,2], %ones: f32[37,2]) {
        %a = convert[dtype=bf16] %x; %b = convert[dtype=bf16] %w
        %p = contract[spec="mk,kn->mn"] %a, %b
        )") + use + "\n return %y }");
    const auto f32 = [](const Shape& shape) {
      return oracle::to_array(astype(wavy(shape), DType::f32));
    };
    expect_agreement({graph,
                      {f32({37, 6}), f32({6, 19}), f32({2, 37, 2}),
                       oracle::to_array(randint(0, 19, {37, 2})), f32({37, 2})}});
  }
}

TEST_F(InXla, RandomNumbersHaveTheSameBits) {
  const oracle::Trial trial =
      oracle::record({}, {rand({3, 1000}), rand({1000}, DType::f64), randint(0, 1000, {100})});
  EXPECT_TRUE(std::ranges::equal(oracle::run_in_xla(trial).results, oracle::run_compiled(trial, 1),
                                 {}, &ir::Array::bytes, &ir::Array::bytes));
}

TEST_F(InXla, TheRecomputationForABudgetIsBehindBarriers) {
  const Tensor x = wavy({256, 8});
  const Tensor w = evaluate(wavy({8, 8}, 1) / 2);
  const auto slope = [](const Tensor& a, const Tensor& b) { return grad(deep_loss(a, b), b); };
  const std::int64_t budget = least_budget(slope, {.threads = 1}, x, w);
  const oracle::Trial trial = oracle::record({x, w}, {slope(x, w)});
  EXPECT_THAT(detail::to_stablehlo(trial.graph, {}), Not(HasSubstr("optimization_barrier")));
  EXPECT_THAT(detail::to_stablehlo(trial.graph, {.memory_budget = budget}),
              HasSubstr("optimization_barrier"));
  expect_agreement(trial, budget);
}

TEST_F(InXla, AFailedCheckOrIndexChangesNoState) {
  const ir::Graph graph = ir::parse(R"(graph(%state: f32[2], %indices: i64[3,2], %good: bool[]) {
    check[text="bad"] %good
    %sum = scan[length=3] carry(%c = %state) xs(%i = %indices) {
      %g = gather[axis=0] %c, %i; %n = add %c, %g; yield %n }
    store %state, %sum
    return })");
  const auto trial = [&](std::int64_t index, bool good) {
    return oracle::Trial{graph,
                         {oracle::to_array(tensor({1.0F, 2.0F})),
                          oracle::to_array(tensor<std::int64_t>({0, 1, index, 0, 1, 1}, {3, 2})),
                          oracle::to_array(scalar(good))}};
  };
  expect_agreement(trial(1, true));
  for (const oracle::Trial& bad : {trial(2, true), trial(-1, true), trial(1, false)}) {
    const auto [results, ok] = oracle::run_in_xla(bad);
    EXPECT_FALSE(ok);
    EXPECT_EQ(results[0].bytes, bad.inputs[0].bytes);
  }
}

}  // namespace
}  // namespace gradatim

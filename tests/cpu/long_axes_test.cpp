// Reductions, scatters and running sums share a long axis among threads.
#include <gmock/gmock.h>
#include <gradatim/ops.h>

#include "oracle/compare.h"
#include "support/errors.h"

namespace gradatim {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using Tensors = std::vector<Tensor>;

// Small whole numbers, whose sums are exact in any order.
Tensor whole_numbers(const Shape& shape, DType dtype = DType::f32) {
  return evaluate(astype(randint(0, 9, shape), dtype));
}

// Returns the plan for 16 threads.
std::string expect_faithful(const Tensors& inputs,
                            const std::function<Tensors(Tensors)>& function) {
  const oracle::Trial trial = oracle::record(inputs, function(inputs));
  const oracle::Results expected = oracle::run_interpreted(trial);
  for (const int threads : {3, 16}) {
    const oracle::Results results = oracle::run_compiled(trial, threads);
    if (std::ranges::equal(results, expected, {}, &ir::Array::bytes, &ir::Array::bytes)) continue;
    EXPECT_EQ(oracle::find_mismatch(trial, results), std::nullopt) << threads << " threads";
  }
  auto step = compile(function, {.threads = 16});
  step.prepare(inputs);
  return step.ir("plan");
}

TEST(LongAxis, OfANarrowMatrixIsReducedInChunks) {
  const std::string plan = expect_faithful({whole_numbers({4099, 35})}, [](const Tensors& x) {
    const Tensor doubled = x[0] * 2;
    return Tensors{doubled, sum(doubled, {0}) + 1, amax(doubled, {0})};
  });
  EXPECT_THAT(plan, ContainsRegex("in chunks [^\n]* in 16 parts"));
}

TEST(LongAxis, OfAWideMatrixIsReadAFewRowsAtATime) {
  const std::string plan = expect_faithful(
      {whole_numbers({7001, 77})}, [](const Tensors& x) { return Tensors{sum(x[0], {0})}; });
  EXPECT_THAT(plan, HasSubstr("writes f64[218,1,77]"));
}

TEST(LongAxis, TakesEachPassOverAFewRowsInChunks) {
  const std::string plan = expect_faithful({whole_numbers({2, 70'001})}, [](const Tensors& x) {
    const Tensor shifted = x[0] - amax(x[0], {1}, true);
    const Tensor total = sum(shifted, {1}, true);
    return Tensors{shifted + total, total};
  });
  EXPECT_THAT(plan, ContainsRegex("in chunks.*totals.*in chunks.*totals.*in chunks"));
}

TEST(LongAxis, KeepsIntegersExact) {
  expect_faithful({evaluate(randint(1, 1 << 30, {131'075}) * 1021)},
                  [](const Tensors& x) { return Tensors{sum(x[0]), amin(x[0])}; });
}

TEST(LongAxis, IsLeftWholeWhereThereAreRowsEnough) {
  auto step = compile([](const Tensor& x) { return sum(x, {1}); }, {.threads = 16});
  step.prepare(whole_numbers({64, 4096}));
  EXPECT_THAT(step.ir("plan"), Not(HasSubstr("chunks")));
}

TEST(LongAxis, OfARunningSumIsShared) {
  for (const Shape& shape : {Shape{131'075}, Shape{33'001, 4}, Shape{500, 270}}) {
    const std::string plan = expect_faithful(
        {whole_numbers(shape)}, [](const Tensors& x) { return Tensors{cumsum(x[0] + 1, 0)}; });
    EXPECT_THAT(plan, HasSubstr("cumsum in 16 parts"));
  }
}

// Sampling searches such sums, and must not find a category that has no weight.
TEST(LongAxis, OfARunningSumStaysLevelOverZeros) {
  const Tensor weights = evaluate(rand({140'000}, DType::f64) * (rand({140'000}) < 0.01));
  auto step = compile([](const Tensor& x) { return cumsum(x, 0); }, {.threads = 16});
  const std::vector<double> terms = weights.to_vector<double>();
  const std::vector<double> sums = step(weights).to_vector<double>();
  for (std::size_t i = 1; i < sums.size(); ++i) {
    ASSERT_TRUE(terms[i] == 0 ? sums[i] == sums[i - 1] : sums[i] >= sums[i - 1]) << i;
  }
}

// The table, the indices, and the updates. `index_shape` broadcasts to the updates.
Tensors scatter_operands(const Shape& table, const Shape& index_shape, const Shape& updates,
                         int axis) {
  return {evaluate(randn(table)), evaluate(randint(0, table[axis], index_shape)),
          evaluate(randn(updates))};
}

Tensor scatter(const Tensors& x, int axis) {
  return scatter_add(x[0], axis, broadcast_to(x[1], x[2].shape()), x[2]);
}

TEST(ScatterAdd, AddsEqualIndicesInTheirOrderOnManyThreads) {
  struct Case {
    Shape table, indices, updates;
    int axis;
  };
  for (const auto& [table, indices, updates, axis] : {
           Case{{300, 130}, {1100, 1}, {1100, 130}, 0},  // An embedding.
           Case{{3, 30'001}, {5, 1}, {5, 30'001}, 0},    // A few long rows.
           Case{{9000}, {40'000}, {40'000}, 0},          // Single elements.
           Case{{70, 100}, {70, 500}, {70, 500}, 1},     // Rows with their own indices.
           Case{{3, 2000, 2}, {3, 6000, 2}, {3, 6000, 2}, 1},
       }) {
    const Tensors operands = scatter_operands(table, indices, updates, axis);
    const oracle::Trial trial = oracle::record(operands, {scatter(operands, axis)});
    const ir::Array alone = oracle::run_compiled(trial, 1).front();
    for (const int threads : {2, 16})
      EXPECT_TRUE(oracle::run_compiled(trial, threads).front().bytes == alone.bytes) << threads;
    const std::string plan =
        expect_faithful({whole_numbers(table), operands[1], whole_numbers(updates)},
                        [&](const Tensors& x) { return Tensors{scatter(x, axis)}; });
    EXPECT_THAT(plan, ContainsRegex("scatter_add in 1[0-6] parts"));
  }
}

TEST(ScatterAdd, GivesEachThreadACopyOfASmallTable) {
  const Tensor indices = evaluate(randint(0, 11, {2, 23'003, 1}));
  const std::string plan = expect_faithful(
      {whole_numbers({2, 11, 3}, DType::i32), indices, whole_numbers({2, 23'003, 3}, DType::i32)},
      [](const Tensors& x) { return Tensors{scatter(x, 1)}; });
  EXPECT_THAT(plan, HasSubstr("scatter_add, in chunks in 16 parts"));
}

TEST(Indices, ThatAreOutOfRangeAreReportedInOrder) {
  std::vector<std::int64_t> indices(40'000);
  for (std::size_t i = 2499; i < indices.size(); ++i) indices[i] = 10'000 + i;
  const Tensors operands{whole_numbers({9000}), tensor(indices, {40'000}), whole_numbers({40'000})};
  auto scatters = compile([](const Tensors& x) { return scatter(x, 0); }, {.threads = 16});
  auto gathers = compile([](const Tensors& x) { return gather(x[0], 0, x[1]); }, {.threads = 16});
  for (int run = 0; run < 5; ++run) {
    EXPECT_THAT([&] { scatters(operands); }, fails_with("index 12499 is out of range"));
    EXPECT_THAT([&] { gathers(operands); }, fails_with("index 12499 is out of range"));
  }
}

}  // namespace
}  // namespace gradatim

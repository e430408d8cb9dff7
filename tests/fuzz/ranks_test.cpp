// Random steps on several ranks. Few were meant to be split, so each is either refused or right.
#include <gmock/gmock.h>

#include "fuzz/generate.h"
#include "fuzz/seeds.h"
#include "ir/text.h"
#include "oracle/compare.h"
#include "oracle/dice.h"
#include "support/thread_ranks.h"

namespace gradatim::oracle {
namespace {

// An axis that the ranks divide for one or two inputs, and -1 for the others.
std::vector<int> choose_batch(const Trial& trial, int ranks, Dice& dice) {
  std::vector<int> axes(trial.inputs.size(), -1);
  for (int tries = 0, left = dice.pick({1, 1, 2}); tries < 20 && left > 0; ++tries) {
    const int input = dice.below(std::ssize(axes));
    const Shape& shape = trial.inputs[input].type.shape;
    if (shape.empty()) continue;
    const int axis = dice.below(std::ssize(shape));
    if (shape[axis] % ranks != 0) continue;
    axes[input] = axis;
    --left;
  }
  return axes;
}

class OnRanks : public testing::TestWithParam<std::uint64_t> {};

TEST_P(OnRanks, MatchesInterpretedOrIsRefused) {
  const Trial trial = generate_trial(GetParam());
  Dice dice(~GetParam());
  const int size = dice.pick({2, 2, 3});
  const std::vector<int> axes = choose_batch(trial, size, dice);
  const Sharding sharding = dice.chance(0.7) ? Sharding::zero3 : Sharding::data;
  const int threads = dice.pick({1, 1, 2});
  std::vector<Results> results(size);
  try {
    on_ranks(size, [&](const Ranks& ranks) {
      results[ranks.rank()] =
          run_as_rank(trial, {.threads = threads, .sharding = sharding, .ranks = ranks}, axes);
    });
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::ContainsRegex("needs rows of the batch|has no batch"));
    RecordProperty("refused", error.what());
    return;
  }
  EXPECT_EQ(find_mismatch(trial, results[0]), std::nullopt)
      << size << " ranks, and the axes " << testing::PrintToString(axes) << "\n"
      << ir::print(trial.graph, {.origins = false});
  for (const Results& other : results)
    EXPECT_TRUE(std::ranges::equal(other, results[0], {}, &ir::Array::bytes, &ir::Array::bytes));
}

INSTANTIATE_TEST_SUITE_P(Seed, OnRanks, seeds(/*fewer=*/3), testing::PrintToStringParamName());

}  // namespace
}  // namespace gradatim::oracle

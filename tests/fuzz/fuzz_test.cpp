// Random steps, compiled and interpreted. GRADATIM_FUZZ_COUNT graphs are tried, with consecutive
// seeds from GRADATIM_FUZZ_SEED. Each is a test named after its seed, so that even a crash shows
// which it was.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "backends/cpu/passes/channels_last.h"
#include "export/check_graph.h"
#include "fuzz/generate.h"
#include "fuzz/seeds.h"
#include "fuzz/shrink.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "oracle/compare.h"
#include "oracle/dice.h"
#include "oracle/xla.h"

namespace gradatim::oracle {
namespace {

using ir::OpKind;
using Backend = std::function<Results(const Trial&)>;

std::optional<std::string> failure(const Trial& trial, const Backend& backend) {
  try {
    return find_mismatch(trial, backend(trial));
  } catch (const std::exception& error) {
    return error.what();
  }
}

Trial shrunk(const Trial& trial, const Backend& backend) {
  return shrink(trial, [&](const Trial& t) { return failure(t, backend).has_value(); });
}

class Fuzz : public testing::TestWithParam<std::uint64_t> {};

TEST_P(Fuzz, CompiledMatchesInterpreted) {
  const Trial trial = generate_trial(GetParam());
  ir::verify(trial.graph);
  const int threads = 1 + static_cast<int>(GetParam() % 3);
  const bool squeeze = GetParam() % 4 == 3;
  const Backend compiled = [&](const Trial& t) { return run_compiled(t, threads, squeeze); };
  const std::optional<std::string> original = failure(trial, compiled);
  if (!original) return;
  const Trial small = shrunk(trial, compiled);
  // After a kernel's fault every call on that GPU fails, so only the first error is its own.
  FAIL() << "With " << threads << " threads" << (squeeze ? " and the least budget, " : ", ")
         << *original << "\nShrunk: " << failure(small, compiled).value_or("passes") << "\n"
         << ir::print(small.graph, {.origins = false});
}

// The compiler runs this pass only on the few graphs that have an image.
TEST_P(Fuzz, KeepsItsValuesInOtherLayouts) {
  const Backend laid_out = [](const Trial& t) {
    return run_interpreted({cpu::lay_out_channels_last(t.graph), t.inputs});
  };
  EXPECT_EQ(failure(generate_trial(GetParam()), laid_out), std::nullopt);
}

TEST_P(Fuzz, CanBeStored) {
  const ir::Graph graph = ir::parse(ir::print(generate_trial(GetParam()).graph));
  EXPECT_NO_THROW(gstep::check_recorded(graph));
}

INSTANTIATE_TEST_SUITE_P(Seed, Fuzz, seeds(), testing::PrintToStringParamName());

using FuzzInXla = Fuzz;

TEST_P(FuzzInXla, MatchesInterpreted) {
  if (!has_xla()) GTEST_SKIP();
  const Trial trial = generate_trial(GetParam());
  const Backend xla = [](const Trial& t) {
    XlaRun run = run_in_xla(t);
    if (!run.ok) throw Error("XLA found an index out of range");
    return std::move(run.results);
  };
  if (!failure(trial, xla)) return;
  const Trial small = shrunk(trial, xla);
  FAIL() << failure(small, xla).value_or("") << "\n" << ir::print(small.graph, {.origins = false});
}

INSTANTIATE_TEST_SUITE_P(Seed, FuzzInXla, seeds(3), testing::PrintToStringParamName());

// The rest test the fuzzer itself.

TEST(Generator, RepeatsItselfAndReachesEveryOp) {
  // Only the compiler makes the first two, and the other two leave nothing to compare.
  std::set<OpKind> seen = {OpKind::fusion, OpKind::parallel, OpKind::check, OpKind::print};
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const Trial trial = generate_trial(seed);
    for (const ir::Op& op : trial.graph.ops()) seen.insert(op.kind);
    if (seed >= 20) continue;
    const std::string text = ir::print(trial.graph);
    EXPECT_EQ(ir::print(generate_trial(seed).graph), text);
    EXPECT_EQ(ir::print(ir::parse(text)), text);
  }
  for (int i = 0; i < ir::kOpKindCount; ++i) {
    const auto kind = static_cast<OpKind>(i);
    // ranks_test.cpp adds these.
    if (needs_ranks(kind) || kind == OpKind::mark_sharding) continue;
    EXPECT_TRUE(seen.contains(kind)) << info(kind).name;
  }
}

// The interpreter, but for taking a * b + c to be a * b - c.
Results run_with_planted_fault(const Trial& trial) {
  Trial faulty{.inputs = trial.inputs};
  for (const ir::Value input : trial.graph.inputs()) {
    faulty.graph.add_input(trial.graph.type(input));
  }
  for (ir::Op op : trial.graph.ops()) {
    const ir::Op* first = op.operands.empty() ? nullptr : trial.graph.producer(op.operands[0]);
    if (op.kind == OpKind::add && first != nullptr && first->kind == OpKind::mul) {
      op.kind = OpKind::sub;
    }
    faulty.graph.add(std::move(op));
  }
  faulty.graph.set_outputs(trial.graph.outputs());
  return run_interpreted(faulty);
}

TEST(Shrinker, IsolatesAPlantedFault) {
  int found = 0;
  for (std::uint64_t seed = 0; found < 3; ++seed) {
    ASSERT_LT(seed, 200);
    const Trial trial = generate_trial(seed);
    if (trial.graph.ops().size() < 20 || !failure(trial, run_with_planted_fault)) continue;
    ++found;
    const ir::Graph small = shrunk(trial, run_with_planted_fault).graph;
    ASSERT_EQ(small.ops().size(), 2) << ir::print(small);
    EXPECT_EQ(small.ops()[0].kind, OpKind::mul);
    EXPECT_EQ(small.ops()[1].kind, OpKind::add);
  }
}

TEST(Comparison, SeldomExcusesAnErrorOfOneInAThousand) {
  Dice dice(0);
  int planted = 0;
  int caught = 0;
  for (std::uint64_t seed = 0; planted < 40; ++seed) {
    const Trial trial = generate_trial(seed);
    Results results = run_interpreted(trial);
    ir::Array& output = results[dice.below(std::ssize(trial.graph.outputs()))];
    const std::int64_t count = output.type.numel();
    if (output.type.dtype < DType::f32 || count == 0 || count > 500) continue;
    const int i = dice.below(count);
    output.set_real(i, std::isfinite(output.real(i)) ? (output.real(i) * 1.001) + 1e-6 : 0);
    ++planted;
    if (find_mismatch(trial, results)) ++caught;
  }
  EXPECT_GE(caught, 36);
}

TEST(Comparison, ExcusesOnlyTheElementsThatRoundingDecides) {
  const Trial trial{ir::parse(R"(graph(%x: f32[2]) {
                      %root = sqrt %x; %square = mul %root, %root; %y = floor %square
                      return %y })"),
                    {to_array(tensor({2.0F, 2.5F}))}};
  const auto accepts = [&](float first, float second) {
    return !find_mismatch(trial, {to_array(tensor({first, second})), trial.inputs[0]});
  };
  EXPECT_TRUE(accepts(1, 2));
  EXPECT_TRUE(accepts(2, 2));
  EXPECT_FALSE(accepts(2, 1));
  EXPECT_FALSE(accepts(9, 2));
}

}  // namespace
}  // namespace gradatim::oracle

// The passes on scans, and those that plan memory.
#include <gmock/gmock.h>

#include <cmath>

#include "backends/cpu/passes/rows.h"
#include "backends/cpu/passes/weights.h"
#include "ir/interpreter.h"
#include "passes/expect_rewrite.h"
#include "passes/memory/indices.h"
#include "passes/memory/recompute.h"
#include "passes/memory/updates.h"
#include "passes/scan/chunks.h"
#include "passes/scan/invariants.h"
#include "passes/scan/products.h"
#include "passes/scan/split_scans.h"
#include "support/errors.h"

namespace gradatim::passes {
namespace {

using testing::HasSubstr;

ir::Graph split_at_cut(const ir::Graph& graph) { return split_scans(graph); }
ir::Graph rows_for_two(const ir::Graph& graph) { return cpu::split_rows(graph, 2); }

// Also checks that the result survives its text form. Returns that.
std::string expect_same_meaning(const Pass& pass, const std::string& text) {
  const ir::Graph before = ir::parse(text);
  const std::string after = ir::print(remove_dead_code(pass(before)));
  std::vector<ir::Array> inputs;
  for (const ir::Value input : before.inputs()) {
    ir::Array& array = inputs.emplace_back(ir::Array::of(before.type(input)));
    for (std::int64_t i = 0; i < array.type.numel(); ++i)
      array.set_real(i, std::sin(i * i + inputs.size()) / 4);
  }
  const std::vector<ir::Array> expected = ir::interpret(before, inputs);
  const std::vector<ir::Array> results = ir::interpret(ir::parse(after), inputs);
  for (std::size_t r = 0; r < expected.size(); ++r) {
    double worst = 0;
    for (std::int64_t i = 0; i < expected[r].type.numel(); ++i) {
      worst = std::max(worst, std::abs(results[r].real(i) - expected[r].real(i)));
    }
    EXPECT_LT(worst, 1e-9) << "result " << r << " of\n" << after;
  }
  return after;
}

TEST(ScanOp, RefusesWhatDoesNotFit) {
  const auto parse = [](const std::string& op) {
    return [op] {
      ir::parse("graph(%h: f32[2], %xs: f32[3,2], %s: f32[]) { " + op + "; return %r }");
    };
  };
  EXPECT_THAT(parse("%r = scan[length=4] xs(%x = %xs) { yield %x }"),
              fails_with("the length first"));
  EXPECT_THAT(parse("%r = scan[length=4] xs(%x = %s) { yield %x }"), fails_with("no axis"));
  EXPECT_THAT(parse("%r = scan[length=-1] carry(%c = %h) { yield %c }"), fails_with("negative"));
  EXPECT_THAT(parse("%r = scan[length=1] carry(%c = %h) consts(%k = %s) { yield %k }"),
              fails_with("keep its type"));
}

TEST(Hoist, MovesAnInvariantExpOutOfTheScan) {
  expect_rewrite(hoist_invariants, R"(
    graph(%w: f32[8], %h: f32[8]) {
      %r = scan[length=4] carry(%c = %h) consts(%a = %w) { %e = exp %a; %n = mul %c, %e; yield %n }
      return %r })",
                 R"(
    graph(%w: f32[8], %h: f32[8]) {
      %e = exp %w
      %r = scan[length=4] carry(%c = %h) consts(%a = %e) { %n = mul %c, %a; yield %n }
      return %r })");
}

TEST(DeadCode, KeepsACarryThatALiveOneReads) {
  expect_rewrite(remove_dead_code, R"(
    graph(%h: f32[], %xs: f32[4]) {
      %p, %q, %r, %ys = scan[length=4] carry(%a = %h, %b = %h, %c = %h) xs(%x = %xs) {
        %s = add %a, %b; %t = exp %b; %u = add %c, %x; yield %s, %t, %u, %u }
      return %p })",
                 R"(
    graph(%h: f32[], %xs: f32[4]) {
      %p, %q = scan[length=4] carry(%a = %h, %b = %h) { %s = add %a, %b; %t = exp %b; yield %s, %t }
      return %p })");
}

TEST(SplitScans, StacksTheCutAndNoConstOrInput) {
  expect_rewrite(split_at_cut, R"(
    graph(%h: f32[2,2], %xs: f32[4,2,2], %w: f32[2,2]) {
      %last, %hs = scan[length=4] carry(%c = %h) xs(%x = %xs) consts(%k = %w) {
        %p = contract[spec="mk,kn->mn"] %c, %k; %q = mul %p, %x; %e = exp %q; %n = sin %e
        yield %n, %c }
      %d = scan[length=4, reverse=1] carry(%g = %last) xs(%c = %hs, %x = %xs) consts(%k = %w) {
        %p = contract[spec="mk,kn->mn"] %c, %k; %q = mul %p, %x; %e = exp %q
        %a = mul %g, %e; %b = mul %a, %p; %f = mul %b, %x; %z = mul %f, %k
        yield %z } @("", backward, "", 0)
      return %d })",
                 R"(
    graph(%h: f32[2,2], %xs: f32[4,2,2], %w: f32[2,2]) {
      %last, %ps = scan[length=4] carry(%c = %h) xs(%x = %xs) consts(%k = %w) {
        %p = contract[spec="mk,kn->mn"] %c, %k; %q = mul %p, %x; %e = exp %q; %n = sin %e
        yield %n, %p }
      %d = scan[length=4, reverse=1] carry(%g = %last) xs(%x = %xs, %p = %ps) consts(%k = %w) {
        %q = mul %p, %x; %e = exp %q
        %a = mul %g, %e; %b = mul %a, %p; %f = mul %b, %x; %z = mul %f, %k
        yield %z }
      return %d })");
}

const std::string kRecurrence = R"(
  graph(%h: f64[8,16], %t: f64[16,16], %xs: f64[67,8,16], %w: f64[16,16], %key: i64[]) {
    %last, %total, %old, %new, %out = scan[length=67, reverse=1] carry(%c = %h, %sum = %t) xs(%x = %xs) consts(%k = %w, %seed = %key) {
      %in = contract[spec="mk,kn->mn"] %x, %k
      %back = contract[spec="mk,nk->mn"] %c, %k
      %noise = random[dtype=f64, shape=[8,16]] %seed
      %both = add %in, %back; %all = mul %both, %noise; %n = tanh %all
      %term = contract[spec="mk,mn->kn"] %x, %n; %scaled = mul %term, %k; %more = add %sum, %scaled
      %y = contract[spec="mk,kn->mn"] %n, %k
      yield %n, %more, %c, %n, %y }
    return %last, %total, %old, %new, %out })";

TEST(ShareCarries, StacksACarryOnce) {
  EXPECT_THAT(expect_same_meaning(share_carries, kRecurrence), HasSubstr("f64[68,8,16] = concat"));
}

TEST(NestLongScans, LeavesTheLastStepsToAScanOfTheirOwn) {
  const std::string text = expect_same_meaning(nest_long_scans, kRecurrence);
  EXPECT_THAT(text, testing::AllOf(HasSubstr("scan[length=8"), HasSubstr("scan[length=3")));
}

TEST(OrientWeights, TransposesBeforeTheLoop) {
  const std::string text = expect_same_meaning(cpu::orient_weights, kRecurrence);
  EXPECT_LT(text.find("transpose"), text.find("scan"));
}

TEST(SplitRows, KeepsRandomNumbersAndSumsOverRows) {
  EXPECT_THAT(expect_same_meaning(rows_for_two, kRecurrence), HasSubstr("parts=2"));
}

TEST(SplitRows, LeavesRowsThatMeetInEachStep) {
  expect_unchanged(rows_for_two, R"(
    graph(%h: f32[512]) {
      %r = scan[length=4000] carry(%c = %h) {
        %s = reduce_sum[axes=[0]] %c; %b = broadcast[shape=[512]] %s; %n = div %c, %b; yield %n }
      return %r })");
}

TEST(MoveProducts, LeavesOnlyTheProductThatTheCarryWaitsFor) {
  const std::string text = expect_same_meaning(
      [](const ir::Graph& g) { return move_products(g, 256 << 10); }, kRecurrence);
  EXPECT_LT(text.find("tmk,kn->tmn"), text.find("scan"));
  EXPECT_GT(text.find("tmk,tmn->kn"), text.find("yield"));
  EXPECT_THAT(text, testing::Not(HasSubstr("\"mk,kn->mn")));
}

TEST(Recompute, RepeatsCheapOpsJustBeforeTheirReaders) {
  expect_rewrite([](const ir::Graph& graph) { return recompute(graph, choose_saved(graph)); }, R"(
    graph(%x: f32[4,4]) {
      %p = contract[spec="mk,kn->mn"] %x, %x; %e = exp %p; %s = sin %e
      %l = contract[spec="mk,kn->mn"] %s, %x
      %a = mul %l, %x @("", backward, "", 0)
      %b = mul %a, %s @("", backward, "", 0)
      %c = mul %b, %e @("", backward, "", 0)
      return %c })",
                 R"(
    graph(%x: f32[4,4]) {
      %p = contract[spec="mk,kn->mn"] %x, %x; %e = exp %p; %s = sin %e
      %l = contract[spec="mk,kn->mn"] %s, %x
      %a = mul %l, %x; %again = sin %e; %b = mul %a, %again; %c = mul %b, %e
      return %c })");
}

TEST(EarlyUpdates, WaitForReadsOfTheOldValueAndForNewIndicesAlone) {
  expect_rewrite(
      [](const ir::Graph& graph) { return run_updates_early(mark_checked_indices(graph)); }, R"(
    graph(%w: f32[4], %x: f32[4], %i: i64[4]) {
      %g = cumsum[axis=0] %x
      %a = gather[axis=0] %x, %i
      %b = cumsum[axis=0] %w
      %c = gather[axis=0] %b, %i
      %new = sub %w, %g
      store %w, %new
      return %a, %c })",
      R"(
    graph(%w: f32[4], %x: f32[4], %i: i64[4]) {
      %g = cumsum[axis=0] %x
      %a = gather[axis=0] %x, %i
      %b = cumsum[axis=0] %w
      %new = sub %w, %g
      %c = gather[axis=0, checked=1] %b, %i
      store %w, %new
      return %a, %c })");
}

}  // namespace
}  // namespace gradatim::passes

// The parts of fusion that trade computation and larger kernels for less memory traffic.
#include "passes/expect_rewrite.h"
#include "passes/fusion/duplicate.h"
#include "passes/fusion/fuse.h"
#include "passes/memory/cheap_ops.h"

namespace gradatim::passes {
namespace {

TEST(Duplicate, WidensInEachReaderAndPastViews) {
  constexpr std::string_view kBefore = R"(
    graph(%x: bf16[2,4]) {
      %w = convert[dtype=f32] %x; %t = transpose[order=[1,0]] %w
      %a = exp %t; %b = cos %t; %c = mul %w, %w
      return %a, %b, %c })";
  expect_rewrite(duplicate_cheap_ops, kBefore, /*expected=*/R"(
    graph(%x: bf16[2,4]) {
      %t = transpose[order=[1,0]] %x
      %u = convert[dtype=f32] %t; %a = exp %u; %v = convert[dtype=f32] %t; %b = cos %v
      %w = convert[dtype=f32] %x; %c = mul %w, %w
      return %a, %b, %c })");
  expect_same_values(duplicate_cheap_ops, kBefore);
}

TEST(Duplicate, ScalesInEachReader) {
  expect_rewrite(duplicate_cheap_ops, R"(
    graph(%x: f32[2,4], %s: f32[2,1]) {
      %b = broadcast[shape=[2,4]] %s; %n = mul %x, %b
      %rows = reduce_sum[axes=[1]] %n; %columns = reduce_sum[axes=[0]] %n
      return %rows, %columns })",
                 /*expected=*/R"(
    graph(%x: f32[2,4], %s: f32[2,1]) {
      %b = broadcast[shape=[2,4]] %s
      %m = mul %x, %b; %rows = reduce_sum[axes=[1]] %m
      %n = mul %x, %b; %columns = reduce_sum[axes=[0]] %n
      return %rows, %columns })");
}

// A copy would read more than the value, or the value is in memory in any case.
TEST(Duplicate, LeavesAloneWhatWouldMoveMoreBytes) {
  expect_unchanged(duplicate_cheap_ops, R"(
    graph(%x: f32[4], %y: f32[4], %d: f64[4], %h: bf16[4]) {
      %two = add %x, %y; %narrower = convert[dtype=f32] %d
      %e = exp %x; %of_fused = neg %e; %returned = convert[dtype=f32] %h
      %a = mul %two, %narrower; %b = div %two, %narrower
      %c = mul %of_fused, %returned; %f = div %of_fused, %returned
      return %a, %b, %c, %f, %returned })");
}

TEST(Duplicate, CountsPositionsWhereItWouldReadThem) {
  constexpr std::string_view kBefore = R"(
    graph(%x: i64[4,4]) {
      %i = iota[axis=0, shape=[4]]; %r = reshape[shape=[1,4]] %i; %b = broadcast[shape=[4,4]] %r
      %s = reshape[shape=[2,1,2]] %i; %c = broadcast[shape=[2,3,2]] %s
      %y = add %x, %b; %z = neg %c
      return %y, %z })";
  expect_rewrite(duplicate_cheap_ops, kBefore, /*expected=*/R"(
    graph(%x: i64[4,4]) {
      %i = iota[axis=0, shape=[4]]; %s = reshape[shape=[2,1,2]] %i; %c = broadcast[shape=[2,3,2]] %s
      %b = iota[axis=1, shape=[4,4]]; %y = add %x, %b; %z = neg %c
      return %y, %z })");
  expect_same_values(duplicate_cheap_ops, kBefore);
}

// Its sources are larger, it is in memory anyway, or it was saved.
TEST(RepeatCheapOps, LeavesAloneWhatWouldHoldMoreMemory) {
  expect_unchanged(repeat_cheap_ops, R"(
    graph(%x: f32[4,4], %y: f32[4,4]) {
      %two = add %x, %y @("", recompute, "", 0); %read = exp %x @("", recompute, "", 0)
      %saved = sin %x
      %a = contract[spec="mk,kn->mn"] %read, %y; %b = contract[spec="mk,kn->mn"] %a, %y
      %c = contract[spec="mk,kn->mn"] %b, %y; %d = mul %two, %read; %e = mul %c, %saved
      return %d, %e })");
}

// How many kernels there are, without merging and with it.
std::pair<std::int64_t, std::int64_t> kernels_of(std::string_view text, FusionLimits limits = {}) {
  const ir::Graph graph = ir::parse(text);
  const auto count = [&](bool merges) {
    limits.merges_with_producers = merges;
    const ir::Graph fused = fuse(graph, limits);
    ir::verify(fused);
    expect_same_values(graph, fused);
    return std::ranges::count(fused.ops(), ir::OpKind::fusion, &ir::Op::kind);
  };
  return {count(false), count(true)};
}

using Counts = std::pair<std::int64_t, std::int64_t>;

constexpr std::string_view kLossAndGradient = R"(
  graph(%x: f32[4,8]) {
    %e = exp %x; %s = reduce_sum[axes=[1]] %e; %loss = log %s
    %b = broadcast[shape=[4,8]] %s; %p = div %e, %b
    return %loss, %p })";

TEST(Merge, ALossAndItsGradientAreOneKernel) {
  const Pass merge = [](const ir::Graph& g) { return fuse(g, {.merges_with_producers = true}); };
  expect_rewrite(merge, kLossAndGradient, /*expected=*/R"(
    graph(%x: f32[4,8]) {
      %loss, %p = fusion(%a = %x) {
        %e = exp %a; %s = reduce_sum[axes=[1]] %e; %l = log %s
        %b = broadcast[shape=[4,8]] %s; %q = div %e, %b; yield %l, %q }
      return %loss, %p })");
  EXPECT_EQ(kernels_of(kLossAndGradient), Counts(2, 1));
  EXPECT_EQ(kernels_of(kLossAndGradient, {.ops = 3}), Counts(2, 2));
}

TEST(Merge, MovesWhicheverGroupCanPassAProduct) {
  EXPECT_EQ(kernels_of(R"(
    graph(%x: f32[4,4]) {
      %e = exp %x; %p = contract[spec="mk,kn->mn"] %e, %x; %early = sin %e
      return %p, %early })"),
            Counts(2, 1));
  EXPECT_EQ(kernels_of(R"(
    graph(%x: f32[4,4]) {
      %e = exp %x; %late = sin %e; %p = contract[spec="mk,kn->mn"] %x, %x; %y = mul %e, %p
      return %late, %y })"),
            Counts(2, 1));
}

TEST(Merge, LeavesApartWhatCannotOrShouldNotShareAKernel) {
  for (const std::string_view reader : {
           // Through a product, a view, another axis, or too many products.
           R"(%p = contract[spec="mk,kn->mn"] %e, %x; %y = mul %e, %p)",
           "%t = transpose[order=[1,0]] %e; %y = mul %e, %t",
           "%y = reduce_sum[axes=[0]] %e",
           R"(%p = contract[spec="mk,kn->mn"] %x, %x; %q = contract[spec="mk,kn->mn"] %p, %x
              %r = contract[spec="mk,kn->mn"] %q, %x; %y = mul %e, %r)",
           R"(%p = contract[spec="mk,kn->mn"] %x, %x; %y = mul %e, %p @("", recompute, "", 0))",
           R"(%y = sin %e @("", update, "", 0))",
       }) {
    const std::string text = "graph(%x: f32[4,4]) { %e = exp %x; %s = reduce_sum[axes=[1]] %e\n" +
                             std::string(reader) + "\nreturn %s, %y }";
    EXPECT_EQ(kernels_of(text), Counts(2, 2)) << reader;
  }
}

// The rows may come before the sum across them or after it, but not from it.
TEST(Merge, LeavesASumAcrossRowsOnlyItsTermsToRead) {
  const auto operands_of_sum = [](const std::string& ops, std::int64_t longest_summed_row = 8) {
    const ir::Graph graph =
        ir::parse("graph(%x: f32[4,8], %g: f32[4,8]) {" + ops + "\nreturn %rows, %sums }");
    const ir::Graph fused =
        fuse(graph, {.merges_with_producers = true, .longest_summed_row = longest_summed_row});
    ir::verify(fused);
    expect_same_values(graph, fused);
    return fused.producer(fused.outputs()[1])->operands.size();
  };
  const std::string rows = "\n%a = sub %x, %g; %rows = reduce_sum[axes=[1]] %a";
  const std::string sums = "\n%t = mul %x, %g; %sums = reduce_sum[axes=[0]] %t";
  EXPECT_EQ(operands_of_sum(rows + sums), 1);
  EXPECT_EQ(operands_of_sum(sums + rows), 1);
  EXPECT_EQ(operands_of_sum(rows + sums, /*longest_summed_row=*/7), 2);
  EXPECT_EQ(operands_of_sum(sums + R"(
    %b = broadcast[shape=[4,8]] %sums; %a = sub %x, %b; %rows = reduce_sum[axes=[1]] %a)"),
            2);
}

TEST(Merge, KeepsToTheLimitOnChainedReductions) {
  constexpr std::string_view kTwoSums = R"(
    graph(%x: f32[4,8]) {
      %s = reduce_sum[axes=[1]] %x; %l = neg %s
      %b = broadcast[shape=[4,8]] %s; %d = sub %x, %b; %t = reduce_max[axes=[1]] %d
      return %l, %t })";
  EXPECT_EQ(kernels_of(kTwoSums, {.chained_reductions = 2}), Counts(2, 1));
  EXPECT_EQ(kernels_of(kTwoSums, {.chained_reductions = 1}), Counts(2, 2));
}

}  // namespace
}  // namespace gradatim::passes

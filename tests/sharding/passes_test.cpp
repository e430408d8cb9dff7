// The passes between ranks, text in and text out.
#include "passes/expect_rewrite.h"
#include "passes/sharding/exchanges.h"
#include "passes/sharding/shard.h"
#include "passes/simplify/marks.h"

namespace gradatim::passes {
namespace {

// The first input is a batch that two ranks share, and the second is state.
template <bool ShardsState>
ir::Graph on_two_ranks(const ir::Graph& graph) {
  return shard(graph, 2, {{.is_sharded = true}, {.is_state = true, .is_sharded = ShardsState}});
}

TEST(RemoveMarks, GoesIntoLoops) {
  expect_rewrite(remove_marks, R"(
    graph(%h: f32[4]) {
      %r = scan[length=2] carry(%c = %h) {
        %m = mark_sharding[mesh="data:2", spec="data"] %c; %n = exp %m; yield %n }
      return %r })",
                 R"(
    graph(%h: f32[4]) {
      %r = scan[length=2] carry(%c = %h) { %n = exp %c; yield %n }
      return %r })");
}

TEST(Shard, MakesAReductionOverTheBatchCollective) {
  expect_rewrite(on_two_ranks<false>, R"(
    graph(%x: f32[6,4], %w: f32[4]) {
      %y = contract[spec="bd,d->b"] %x, %w
      %most = reduce_max[axes=[0]] %y
      return %most })",
                 R"(
    graph(%x: f32[3,4], %w: f32[4]) {
      %y = contract[spec="bd,d->b"] %x, %w
      %own = reduce_max[axes=[0]] %y
      %all = all_gather[ranks=2] %own
      %most = reduce_max[axes=[0]] %all
      %shaped = reshape[shape=[1]] %most
      return %shaped })");
}

TEST(Shard, SortsEachRowOnItsOwnRank) {
  expect_rewrite(on_two_ranks<false>, R"(
    graph(%x: f32[6,4], %w: f32[4]) {
      %top = sort[axis=1, descending=1, size=2] %x
      %most = reduce_max[axes=[0]] %top
      return %most })",
                 R"(
    graph(%x: f32[3,4], %w: f32[4]) {
      %top = sort[axis=1, descending=1, size=2] %x
      %own = reduce_max[axes=[0]] %top
      %all = all_gather[ranks=2] %own
      %most = reduce_max[axes=[0]] %all
      %shaped = reshape[shape=[1,2]] %most
      return %shaped })");
  const ir::Graph across_rows = ir::parse(R"(
    graph(%x: f32[6,4], %w: f32[4]) { %i = sort[axis=0, descending=0, size=6] %x; return %i })");
  EXPECT_THROW(on_two_ranks<false>(across_rows), Error);
}

TEST(Shard, ScattersAGradientAndUpdatesThePart) {
  expect_rewrite(on_two_ranks<true>, R"(
    graph(%x: f32[6,5], %w: f32[5]) {
      %g = contract[spec="bd,bd->d"] %x, %x @("", backward, "", 0)
      %next = sub %w, %g @("", update, "", 0)
      store %w, %next
      return })",
                 R"(
    graph(%x: f32[3,5], %w: f32[3]) {
      %term = contract[spec="bd,bd->d"] %x, %x
      %g = reduce_scatter[ranks=2] %term
      %next = sub %w, %g
      store %w, %next
      return })");
}

constexpr std::string_view kTwoLargeGathers = R"(
    graph(%a: f32[65536], %b: f32[65536]) {
      %wa = all_gather[ranks=2] %a; %wb = all_gather[ranks=2] %b
      %x = exp %wa; %y = mul %x, %wb; %z = mul %y, %wa
      return %z })";

TEST(PlaceGathers, GathersJustBeforeEachUseAndAgainLater) {
  expect_rewrite([](const ir::Graph& g) { return place_gathers(g, 0, /*again=*/true); },
                 kTwoLargeGathers, R"(
    graph(%a: f32[65536], %b: f32[65536]) {
      %ea = exchange[ranks=2] %a; %wa = wait %ea, %a; %x = exp %wa
      %eb = exchange[ranks=2] %b; %wb = wait %eb, %b; %y = mul %x, %wb
      %ec = exchange[ranks=2] %a; %wc = wait %ec, %a; %z = mul %y, %wc
      return %z })");
}

TEST(PlaceGathers, StartsAhead) {
  expect_rewrite([](const ir::Graph& g) { return place_gathers(g, 1, /*again=*/false); },
                 kTwoLargeGathers, R"(
    graph(%a: f32[65536], %b: f32[65536]) {
      %ea = exchange[ranks=2] %a; %eb = exchange[ranks=2] %b
      %wa = wait %ea, %a; %x = exp %wa
      %wb = wait %eb, %b; %y = mul %x, %wb; %z = mul %y, %wa
      return %z })");
}

TEST(PlaceScatters, PutsSmallTensorsInOneBucket) {
  expect_rewrite([](const ir::Graph& g) { return place_scatters(g, 0); }, R"(
    graph(%a: f32[4], %b: f32[2]) {
      %x = reduce_scatter[ranks=2] %a; %y = reduce_scatter[ranks=2] %b
      return %x, %y })",
                 R"(
    graph(%a: f32[4], %b: f32[2]) {
      %ra = reshape[shape=[2,2]] %a; %rb = reshape[shape=[2,1]] %b
      %sent = concat[axis=1] %ra, %rb
      %started = exchange[ranks=2] %sent; %terms = wait %started, %sent
      %sum = reduce_sum[axes=[0]] %terms; %row = reshape[shape=[3]] %sum
      %x = slice[axis=0, size=2, start=0, step=1] %row
      %y = slice[axis=0, size=1, start=2, step=1] %row
      return %x, %y })");
}

}  // namespace
}  // namespace gradatim::passes

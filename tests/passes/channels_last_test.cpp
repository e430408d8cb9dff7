#include "backends/cpu/passes/channels_last.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "backends/cpu/passes/axis_order.h"
#include "passes/expect_rewrite.h"
#include "passes/fusion/fuse.h"

namespace gradatim::passes {
namespace {

TEST(ChannelsLast, KeepsEachRandomNumberAtItsElement) {
  const ir::Graph before = ir::parse(R"(
    graph(%x: f32[2,4,5,3], %key: i64[]) {
      %image = transpose[order=[0,3,1,2]] %x
      %noise = random[dtype=f32, shape=[2,3,4,5]] %key; %mask = round %noise
      %y = mul %image, %mask
      return %y })");
  const ir::Graph after = remove_dead_code(cpu::lay_out_channels_last(before));
  expect_same_values(before, after);
  EXPECT_THAT(ir::print(after), testing::HasSubstr("f32[2,4,5,3] = round"));
}

TEST(ChannelsLast, LeavesAnUpdateRowMajor) {
  expect_unchanged(cpu::lay_out_channels_last, R"(
    graph(%w: f32[3,4], %g: f32[4,3]) {
      %t = transpose[order=[1,0]] %g; %new = sub %w, %t @("", update, "", 0)
      store %w, %new
      return %w })");
}

TEST(AxisOrder, SurvivesAReshape) {
  using Order = cpu::AxisOrder;
  const auto result_for = [](const Shape& from, const Order& order, const Shape& to) {
    return cpu::orders_for_reshape(from, order, to).result;
  };
  const Order channels_last = {0, 2, 3, 1};
  EXPECT_EQ(result_for({2, 6, 4, 5}, channels_last, {2, 3, 2, 20}), (Order{0, 3, 1, 2}));
  EXPECT_EQ(result_for({2, 6, 4, 5}, channels_last, {1, 2, 6, 4, 1, 5}), (Order{0, 1, 3, 4, 5, 2}));
  // A pixel shuffle, and the joining of attention's heads.
  EXPECT_EQ(result_for({2, 6, 4, 2, 5, 2}, {0, 2, 4, 1, 3, 5}, {2, 6, 8, 10}), channels_last);
  EXPECT_EQ(result_for({2, 9, 12, 8}, {0, 2, 1, 3}, {2, 9, 96}), (Order{0, 1, 2}));
}

ir::Graph fuse_column_sweeps(const ir::Graph& graph) {
  return fuse(graph, {.shares_column_sweeps = true});
}

TEST(ColumnSweeps, RepeatACheapValueRatherThanStoreIt) {
  expect_rewrite(fuse_column_sweeps, R"(
    graph(%x: f32[16,4], %c: f32[1,4]) {
      %b = broadcast[shape=[16,4]] %c; %d = sub %x, %b; %s = reduce_sum[axes=[0]] %d
      %t = cumsum[axis=1] %s; %u = broadcast[shape=[16,4]] %t; %y = mul %d, %u
      return %y })",
                 R"(
    graph(%x: f32[16,4], %c: f32[1,4]) {
      %b = broadcast[shape=[16,4]] %c
      %s = fusion(%x1 = %x, %b1 = %b) { %d = sub %x1, %b1; %r = reduce_sum[axes=[0]] %d; yield %r }
      %t = cumsum[axis=1] %s; %u = broadcast[shape=[16,4]] %t
      %y = fusion(%x2 = %x, %b2 = %b, %u2 = %u) { %e = sub %x2, %b2; %m = mul %e, %u2; yield %m }
      return %y })");
}

TEST(ColumnSweeps, RepeatAFunctionOnlyIfItsValueWouldLeaveTheCache) {
  const auto is_stored = [](int rows) {
    const ir::Graph graph = ir::parse(fmt::format(R"(
      graph(%x: f32[{0},16]) {{
        %n = neg %x; %e = exp %n; %s = reduce_sum[axes=[0]] %e
        %t = cumsum[axis=1] %s; %u = broadcast[shape=[{0},16]] %t; %y = mul %e, %u
        return %y }})",
                                                  rows));
    const ir::Graph fused = fuse_column_sweeps(graph);
    expect_same_values(graph, fused);
    return fused.ops().front().results.size() == 2;
  };
  EXPECT_TRUE(is_stored(1024));
  EXPECT_FALSE(is_stored(8192));
}

TEST(ColumnSweeps, StoreAValueWhoseOperandsAreLarger) {
  const ir::Graph fused = fuse_column_sweeps(ir::parse(R"(
    graph(%x: f32[16,4], %z: f32[16,4]) {
      %d = sub %x, %z; %s = reduce_sum[axes=[0]] %d
      %t = cumsum[axis=1] %s; %u = broadcast[shape=[16,4]] %t; %y = mul %d, %u
      return %y })"));
  EXPECT_EQ(fused.ops().front().results.size(), 2);
}

}  // namespace
}  // namespace gradatim::passes

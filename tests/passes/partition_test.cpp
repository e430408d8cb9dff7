#include "passes/memory/partition.h"

#include "passes/expect_rewrite.h"

namespace gradatim::passes {
namespace {

std::string plain(const ir::Graph& graph) { return ir::print(graph, {.origins = false}); }

TEST(Partition, SavesAProductAndRecomputesPointwiseOps) {
  const Partition parts = partition(ir::parse(R"(
    graph(%x: f32[4,8], %w: f32[8,8], %good: bool[], %dy: f32[4,8]) {
      check[text="bad"] %good
      %p = contract[spec="mk,kn->mn"] %x, %w; %e = exp %p; %y = sin %e
      %c = cos %e; %de = mul %dy, %c; %dp = mul %de, %p
      %dx = contract[spec="mn,kn->mk"] %dp, %w
      return %y, %dx })"),
                                    /*arguments=*/3, /*results=*/1);

  EXPECT_EQ(plain(parts.forward), plain(ir::parse(R"(
    graph(%x: f32[4,8], %w: f32[8,8], %good: bool[]) {
      check[text="bad"] %good
      %p = contract[spec="mk,kn->mn"] %x, %w; %e = exp %p; %y = sin %e
      return %y, %p })")));
  EXPECT_EQ(parts.kept, std::vector<std::size_t>{1});
  EXPECT_EQ(plain(parts.backward), plain(ir::parse(R"(
    graph(%w: f32[8,8], %p: f32[4,8], %dy: f32[4,8]) {
      %e = exp %p; %c = cos %e; %de = mul %dy, %c; %dp = mul %de, %p
      %dx = contract[spec="mn,kn->mk"] %dp, %w
      return %dx })")));
}

TEST(Partition, KeepsNoTransientArgument) {
  const Partition parts = partition(ir::parse(R"(
    graph(%x: f32[8], %w: f32[2], %dy: f32[2]) {
      %s = slice[axis=0, size=2, start=0, step=1] %x; %y = mul %s, %w
      %d = mul %dy, %s; %e = mul %d, %w
      return %y, %e })"),
                                    /*arguments=*/2, /*results=*/1, /*transient=*/{0});

  EXPECT_EQ(parts.kept, std::vector<std::size_t>{1});
  EXPECT_EQ(plain(parts.backward), plain(ir::parse(R"(
    graph(%w: f32[2], %s: f32[2], %dy: f32[2]) { %d = mul %dy, %s; %e = mul %d, %w; return %e })")));
}

}  // namespace
}  // namespace gradatim::passes

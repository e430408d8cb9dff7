#include "passes/simplify/inline.h"

#include "passes/expect_rewrite.h"
#include "passes/simplify/cse.h"
#include "passes/simplify/dead_code.h"

namespace gradatim::passes {
namespace {

TEST(Inline, ReplacesNestedCallsAndMergesWhatTheyRepeat) {
  expect_rewrite(inline_calls, R"(
    graph(%x: f32[4]) {
      %y = call(%a = %x) { %e = exp %a; yield %e }
      %d, %same = call(%b = %x, %g = %y) {
        %f = call(%c = %b) { %again = exp %c; yield %again }
        %m = mul %f, %g
        yield %m, %b }
      return %d, %same })",
                 R"(
    graph(%x: f32[4]) { %e = exp %x; %m = mul %e, %e; return %m, %x })");
}

TEST(Rewriter, APassWithNothingToDoReturnsTheSameGraph) {
  const ir::Graph graph = ir::parse(R"(
    graph(%x: f32[4]) { %a = exp %x; %b = sin %a; %c = sin %a; %y = add %b, %c; return %y })");
  EXPECT_TRUE(remove_dead_code(graph).is_copy_of(graph));
  const ir::Graph merged = merge_common_ops(graph);
  EXPECT_EQ(merged.ops().size(), 3);
  EXPECT_EQ(graph.ops().size(), 4);
  EXPECT_TRUE(merge_common_ops(merged).is_copy_of(merged));
}

TEST(Inline, PutsOriginsWithinTheCalls) {
  const ir::Graph graph = inline_calls(ir::parse(R"(
    graph(%x: f32[4]) {
      %y = call(%a = %x) {
        %e = exp %a @("mlp", backward, "", 0)
        %n = neg %e @("", forward, "layer.cpp", 3)
        yield %n } @("layers.2", forward, "main.cpp", 9)
      return %y })"));
  EXPECT_EQ(describe(graph.ops()[0].origin), "at main.cpp:9, in layers.2.mlp (backward)");
  EXPECT_EQ(describe(graph.ops()[1].origin), "at layer.cpp:3, in layers.2");
}

TEST(Effects, AreNeitherMergedNorRemoved) {
  const char* text = R"(
    graph(%x: f32[]) {
      %ok = eq %x, %x
      check[text="a"] %ok; print[text="b"] %x; print[text="b"] %x
      return })";
  expect_unchanged(merge_common_ops, text);
  expect_unchanged(remove_dead_code, text);
}

}  // namespace
}  // namespace gradatim::passes

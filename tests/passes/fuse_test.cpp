#include "passes/fusion/fuse.h"

#include <gmock/gmock.h>

#include "passes/composites/accumulate.h"
#include "passes/expect_rewrite.h"
#include "passes/fusion/reductions.h"
#include "passes/pipeline.h"

namespace gradatim::passes {
namespace {

ir::Graph fuse_by_default(const ir::Graph& graph) { return fuse(graph, {}); }

TEST(Fuse, MakesSoftmaxOneKernel) {
  expect_rewrite(fuse_by_default, R"(
    graph(%x: f32[4,8]) {
      %m = reduce_max[axes=[1]] %x; %mb = broadcast[shape=[4,8]] %m
      %d = sub %x, %mb; %e = exp %d
      %s = reduce_sum[axes=[1]] %e; %sb = broadcast[shape=[4,8]] %s; %y = div %e, %sb
      return %y })",
                 R"(
    graph(%x: f32[4,8]) {
      %r = fusion(%a = %x) {
        %m = reduce_max[axes=[1]] %a; %mb = broadcast[shape=[4,8]] %m
        %d = sub %a, %mb; %e = exp %d
        %s = reduce_sum[axes=[1]] %e; %sb = broadcast[shape=[4,8]] %s; %y = div %e, %sb
        yield %y }
      return %r })");
}

TEST(Fuse, LeavesViewsOutsideAsStrides) {
  expect_rewrite(fuse_by_default, R"(
    graph(%x: f32[4,4]) { %e = exp %x; %t = transpose[order=[1,0]] %e; %y = add %e, %t; return %y })",
                 R"(
    graph(%x: f32[4,4]) {
      %e = fusion(%a = %x) { %r = exp %a; yield %r }
      %t = transpose[order=[1,0]] %e
      %y = fusion(%a = %e, %b = %t) { %r = add %a, %b; yield %r }
      return %y })");
}

TEST(Fuse, DoesNotJoinAcrossAProductThatNeedsTheFirstHalf) {
  expect_rewrite(fuse_by_default, R"(
    graph(%x: f32[4,4]) {
      %e = exp %x; %p = contract[spec="mk,kn->mn"] %e, %x; %y = add %e, %p
      return %y })",
                 R"(
    graph(%x: f32[4,4]) {
      %e = fusion(%a = %x) { %r = exp %a; yield %r }
      %p = contract[spec="mk,kn->mn"] %e, %x
      %y = fusion(%a = %e, %b = %p) { %r = add %a, %b; yield %r }
      return %y })");
}

TEST(Fuse, KeepsReductionsOverDifferentAxesApart) {
  expect_rewrite(fuse_by_default, R"(
    graph(%x: f32[4,8]) {
      %e = exp %x; %r = reduce_sum[axes=[1]] %e; %c = reduce_sum[axes=[0]] %e
      return %r, %c })",
                 R"(
    graph(%x: f32[4,8]) {
      %e, %r = fusion(%a = %x) { %b = exp %a; %s = reduce_sum[axes=[1]] %b; yield %b, %s }
      %c = fusion(%a = %e) { %s = reduce_sum[axes=[0]] %a; yield %s }
      return %r, %c })");
}

TEST(Fuse, MergesSiblingsThatReadOneTensor) {
  expect_rewrite(fuse_by_default, "graph(%x: f32[8]) { %s = sin %x; %c = cos %x; return %s, %c }",
                 R"(
    graph(%x: f32[8]) {
      %p, %q = fusion(%a = %x) { %s = sin %a; %c = cos %a; yield %s, %c }
      return %p, %q })");
}

TEST(Fuse, KeepsARandomKeyInMemory) {
  expect_rewrite(fuse_by_default, R"(
    graph(%k: i64[]) { %n = neg %k; %u = random[dtype=f32, shape=[8]] %n; return %u })",
                 R"(
    graph(%k: i64[]) {
      %n = fusion(%a = %k) { %r = neg %a; yield %r }
      %u = fusion(%a = %n) { %r = random[dtype=f32, shape=[8]] %a; yield %r }
      return %u })");
}

TEST(SplitReductions, TakesALongRowFirstAndOtherwiseTheLongestAxis) {
  expect_rewrite(split_reductions, R"(
    graph(%x: f32[500,1,64], %y: f32[500,3]) {
      %a = reduce_sum[axes=[0,1,2]] %x; %b = reduce_max[axes=[0,1]] %y
      return %a, %b })",
                 R"(
    graph(%x: f32[500,1,64], %y: f32[500,3]) {
      %r = reduce_sum[axes=[2]] %x; %a = reduce_sum[axes=[0]] %r
      %s = reduce_max[axes=[0]] %y; %b = reduce_max[axes=[1]] %s
      return %a, %b })");
}

TEST(AccumulateProducts, AddsTheLaterProductToTheEarlier) {
  expect_rewrite(accumulate_products, R"(
    graph(%x: f32[4,4], %y: f32[4,4]) {
      %p = contract[spec="mk,kn->mn"] %x, %x; %q = contract[spec="mk,kn->mn"] %y, %x
      %s = add %q, %p
      return %s })",
                 R"(
    graph(%x: f32[4,4], %y: f32[4,4]) {
      %p = contract[spec="mk,kn->mn"] %x, %x
      %s = composite[name="contract_add", spec="mk,kn->mn"](%a = %y, %b = %x, %c = %p) {
        %t = contract[spec="mk,kn->mn"] %a, %b; %r = add %c, %t; yield %r }
      return %s })");
}

TEST(AccumulateProducts, KeepsAProductThatIsReadAgain) {
  expect_unchanged(accumulate_products, R"(
    graph(%x: f32[4,4], %y: f32[4,4]) {
      %p = contract[spec="mk,kn->mn"] %x, %x; %q = contract[spec="mk,kn->mn"] %y, %x
      %s = add %p, %q
      return %s, %q })");
}

TEST(Pipeline, HandsOriginsOn) {
  const ir::Graph recorded = ir::parse(R"(
    graph(%x: f32[4,1]) {
      %b = broadcast[shape=[4,8]] %x @("a", forward, "main.cpp", 1)
      %e = exp %b @("model.mlp", backward, "main.cpp", 2)
      %s = reduce_sum[axes=[0,1]] %e @("optimizer", update, "other.cpp", 3)
      return %s })");
  const std::string text = ir::print(form_kernels(optimize(recorded, {}), {}));
  EXPECT_THAT(text,
              testing::ContainsRegex(R"(exp %[0-9]+ @\("model.mlp", backward, "main.cpp", 2\))"));
  EXPECT_THAT(text, testing::ContainsRegex(
                        R"(axes=\[0\]\] %[0-9]+ @\("optimizer", update, "other.cpp", 3\))"));
}

}  // namespace
}  // namespace gradatim::passes

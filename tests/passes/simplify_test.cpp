#include "passes/simplify/simplify.h"

#include "passes/expect_rewrite.h"
#include "passes/simplify/cse.h"
#include "passes/simplify/nan_checks.h"

namespace gradatim::passes {
namespace {

TEST(Simplify, DropsOpsThatDoNothing) {
  expect_rewrite(simplify, R"(
    graph(%x: f32[1,4]) {
      %one = constant[dtype=f32, shape=[1,4], value=1.0]
      %a = mul %one, %x; %b = div %a, %one; %c = neg %b; %d = neg %c
      %e = convert[dtype=f32] %d; %f = stop_gradient %e; %g = reduce_max[axes=[0]] %f
      %h = slice[axis=1, start=0, size=4, step=1] %g; %i = concat[axis=0] %h
      return %i })",
                 "graph(%x: f32[1,4]) { return %x }");
}

TEST(Simplify, KeepsWhatSignedZerosAndNaNsCanTell) {
  expect_unchanged(simplify, R"(
    graph(%x: f32[4]) {
      %zero = constant[dtype=f32, shape=[4], value=0.0]
      %minus = constant[dtype=f32, shape=[4], value=-0.0]
      %a = add %x, %zero; %b = mul %x, %zero; %c = sub %x, %minus; %d = sub %x, %x
      return %a, %b, %c, %d })");
}

TEST(Simplify, KeepsAFlipAndASquareTranspose) {
  expect_unchanged(simplify, R"(
    graph(%x: f32[4,4]) {
      %a = slice[axis=0, start=3, size=4, step=-1] %x; %b = transpose[order=[1,0]] %x
      return %a, %b })");
}

TEST(Simplify, ComposesViews) {
  expect_rewrite(simplify, R"(
    graph(%x: f32[2,3,4]) {
      %a = transpose[order=[1,2,0]] %x; %b = transpose[order=[0,2,1]] %a
      %c = reshape[shape=[6,4]] %x; %d = reshape[shape=[2,3,4]] %c
      return %b, %d })",
                 "graph(%x: f32[2,3,4]) { %b = transpose[order=[1,0,2]] %x; return %b, %x }");
}

TEST(Simplify, FoldsConstantsInTheirOwnPrecision) {
  expect_rewrite(simplify, R"(
    graph() {
      %big = constant[dtype=f32, shape=[2], value=16777216.0]
      %one = constant[dtype=f32, shape=[2], value=1.0]
      %a = add %big, %one; %b = convert[dtype=i64] %a; %c = reshape[shape=[2,1]] %b
      return %c })",
                 "graph() { %c = constant[dtype=i64, shape=[2,1], value=16777216]; return %c }");
}

TEST(Simplify, TurnsEmptySumsIntoZeros) {
  expect_rewrite(simplify, R"(
    graph(%a: f32[2,0], %b: f32[0,3]) {
      %p = contract[spec="mk,kn->mn"] %a, %b; %e = exp %a; %s = reduce_sum[axes=[1]] %e
      return %p, %s })",
                 R"(
    graph(%a: f32[2,0], %b: f32[0,3]) {
      %p = constant[dtype=f32, shape=[2,3], value=0.0]
      %s = constant[dtype=f32, shape=[2,1], value=0.0]
      return %p, %s })");
}

TEST(Simplify, ComputesBeforeBroadcasting) {
  expect_rewrite(simplify, R"(
    graph(%x: f32[4,1]) {
      %b = broadcast[shape=[4,8]] %x; %two = constant[dtype=f32, shape=[4,8], value=2.0]
      %y = pow %two, %b
      return %y })",
                 R"(
    graph(%x: f32[4,1]) {
      %two = constant[dtype=f32, shape=[4,1], value=2.0]
      %y = pow %two, %x; %b = broadcast[shape=[4,8]] %y
      return %b })");
}

TEST(Simplify, JoinsTheGradientsOfSlices) {
  expect_rewrite(simplify, R"(
    graph(%x: f32[2], %y: f32[2]) {
      %z = constant[dtype=f32, shape=[3], value=0.0]
      %a = concat[axis=0] %z, %y; %b = concat[axis=0] %x, %z; %s = add %a, %b
      return %s })",
                 R"(
    graph(%x: f32[2], %y: f32[2]) {
      %z = constant[dtype=f32, shape=[1], value=0.0]; %s = concat[axis=0] %x, %z, %y
      return %s })");
}

TEST(Simplify, KeepsTheSumOfOverlappingSlices) {
  expect_unchanged(simplify, R"(
    graph(%x: f32[2], %y: f32[2]) {
      %z = constant[dtype=f32, shape=[1], value=0.0]
      %a = concat[axis=0] %z, %y; %b = concat[axis=0] %x, %z; %s = add %a, %b
      return %s })");
}

TEST(Simplify, ScattersIntoTheOtherTerm) {
  expect_rewrite(simplify, R"(
    graph(%g: f32[8], %i: i64[2], %u: f32[2]) {
      %z = constant[dtype=f32, shape=[8], value=0.0]
      %s = scatter_add[axis=0] %z, %i, %u; %t = add %s, %g
      return %t })",
                 R"(
    graph(%g: f32[8], %i: i64[2], %u: f32[2]) { %t = scatter_add[axis=0] %g, %i, %u; return %t })");
}

TEST(Simplify, DoesNotRepeatAScatterThatHasAnotherReader) {
  expect_unchanged(simplify, R"(
    graph(%i: i64[2], %u: f32[2]) {
      %z = constant[dtype=f32, shape=[8], value=0.0]
      %s = scatter_add[axis=0] %z, %i, %u; %n = neg %s; %t = add %s, %n
      return %t })");
}

TEST(Simplify, JoinsIntegerOffsets) {
  expect_rewrite(simplify, R"(
    graph(%k: i64[]) {
      %one = constant[dtype=i64, shape=[], value=1]; %a = add %k, %one; %b = add %a, %one
      return %b })",
                 R"(
    graph(%k: i64[]) { %two = constant[dtype=i64, shape=[], value=2]; %b = add %k, %two; return %b })");
}

TEST(Cse, MergesEqualOpsAndWhatFollowsFromThem) {
  expect_rewrite(merge_common_ops, R"(
    graph(%x: f32[4]) { %a = exp %x; %b = exp %x; %c = neg %a; %d = neg %b; return %c, %d })",
                 "graph(%x: f32[4]) { %a = exp %x; %c = neg %a; return %c, %c }");
}

TEST(Cse, TellsOperandsAndAttributesApart) {
  expect_unchanged(merge_common_ops, R"(
    graph(%x: f32[4], %y: f32[4]) {
      %a = sub %x, %y; %b = sub %y, %x
      %c = constant[dtype=f32, shape=[], value=0.0]; %d = constant[dtype=f32, shape=[], value=-0.0]
      return %a, %b, %c, %d })");
}

TEST(DeadCode, KeepsOnlyWhatIsReturnedOrStored) {
  expect_rewrite(remove_dead_code, R"(
    graph(%x: f32[4], %unused: f32[4]) {
      %a = exp %x; %b = neg %unused; %c = mul %a, %b; %d = log %x; store %x, %d
      return %a })",
                 R"(
    graph(%x: f32[4], %unused: f32[4]) { %a = exp %x; %d = log %x; store %x, %d; return %a })");
}

TEST(NanChecks, AreMarkedAndTheUsersChecksAreNot) {
  expect_rewrite(add_nan_checks, R"(
    graph(%good: bool[], %i: i64[2]) {
      check[text="bad"] %good
      %x = convert[dtype=f32] %i; %y = log %x
      return %y })",
                 /*expected=*/R"(
    graph(%good: bool[], %i: i64[2]) {
      check[text="bad"] %good
      %x = convert[dtype=f32] %i; %y = log %x
      %same = eq %y, %y; %all = reduce_min[axes=[0]] %same; %ok = reshape[shape=[]] %all
      check[nan=1, text="log made a NaN"] %ok
      return %y })");
}

}  // namespace
}  // namespace gradatim::passes

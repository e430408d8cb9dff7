#include "passes/simplify/rounding.h"

#include "passes/expect_rewrite.h"

namespace gradatim::passes {
namespace {

void expect_rounded(std::string_view before, std::string_view expected) {
  expect_rewrite(round_at_source, before, expected);
  expect_same_values(round_at_source, before);
}

TEST(RoundAtSource, AProductWritesBf16WhenEveryReaderRoundsToIt) {
  expect_rounded(R"(
    graph(%x: bf16[4,8]) {
      %p = contract[spec="mk,nk->mn"] %x, %x; %t = transpose[order=[1,0]] %p
      %a = convert[dtype=bf16] %p; %b = convert[dtype=bf16] %t
      return %a, %b })",
                 /*expected=*/R"(
    graph(%x: bf16[4,8]) {
      %p = contract[dtype=bf16, spec="mk,nk->mn"] %x, %x; %t = transpose[order=[1,0]] %p
      return %p, %t })");
}

TEST(RoundAtSource, AProductStaysF32ForAnyOtherReaderOrOperand) {
  expect_unchanged(round_at_source, R"(
    graph(%x: bf16[4,4], %y: f32[4,4]) {
      %returned = contract[spec="mk,nk->mn"] %x, %x; %a = convert[dtype=bf16] %returned
      %read = contract[spec="mk,kn->mn"] %x, %x; %b = convert[dtype=bf16] %read; %c = exp %read
      %twice = contract[spec="km,kn->mn"] %x, %x
      %d = convert[dtype=bf16] %twice; %e = convert[dtype=f16] %twice
      %other = contract[spec="km,nk->mn"] %x, %x; %f = convert[dtype=f16] %other
      %mixed = contract[spec="mk,nk->mn"] %x, %y; %g = convert[dtype=bf16] %mixed
      return %returned, %a, %b, %c, %d, %e, %f, %g })");
}

TEST(RoundAtSource, ThePartsOfAConcatAreRoundedBeforeIt) {
  expect_rounded(R"(
    graph(%x: f32[4,2], %h: bf16[4,2]) {
      %e = exp %x; %w = convert[dtype=f32] %h
      %c = concat[axis=1] %e, %w, %x; %r = reshape[shape=[24]] %c; %y = convert[dtype=bf16] %r
      return %y })",
                 /*expected=*/R"(
    graph(%x: f32[4,2], %h: bf16[4,2]) {
      %e = exp %x; %a = convert[dtype=bf16] %e; %b = convert[dtype=bf16] %x
      %c = concat[axis=1] %a, %h, %b; %y = reshape[shape=[24]] %c
      return %y })");
}

TEST(RoundAtSource, AValueIsRoundedWholeOnlyIfItsSlicesCoverIt) {
  expect_rounded(R"(
    graph(%x: f32[8]) {
      %e = exp %x
      %s = slice[axis=0, size=4, start=0, step=1] %e; %a = convert[dtype=bf16] %s
      %t = slice[axis=0, size=4, start=4, step=1] %e; %b = convert[dtype=bf16] %t
      return %a, %b })",
                 /*expected=*/R"(
    graph(%x: f32[8]) {
      %e = exp %x; %n = convert[dtype=bf16] %e
      %a = slice[axis=0, size=4, start=0, step=1] %n; %b = slice[axis=0, size=4, start=4, step=1] %n
      return %a, %b })");
  expect_unchanged(round_at_source, R"(
    graph(%x: f32[8]) {
      %s = slice[axis=0, size=4, start=0, step=1] %x; %a = convert[dtype=bf16] %s
      return %a })");
}

}  // namespace
}  // namespace gradatim::passes

#include "backends/cpu/passes/widening.h"

#include "passes/expect_rewrite.h"

namespace gradatim::passes {
namespace {

TEST(Widening, MovesConversionsIntoTheProduct) {
  expect_rewrite(widen_in_products, R"(
    graph(%x: f16[2,8], %w: bf16[4,8]) {
      %a = convert[dtype=f32] %x; %b = convert[dtype=f32] %w
      %y = contract[spec="mk,nk->mn"] %a, %b
      return %y })",
                 /*expected=*/R"(
    graph(%x: f16[2,8], %w: bf16[4,8]) {
      %y = composite[name="widening_contract", spec="mk,nk->mn"](%m = %x, %n = %w) {
        %b = convert[dtype=f32] %n; %c = convert[dtype=f32] %m
        %p = contract[spec="mk,nk->mn"] %c, %b; yield %p }
      return %y })");
}

TEST(Widening, LeavesOtherConversionsAlone) {
  expect_unchanged(widen_in_products, R"(
    graph(%x: f32[2,8], %w: bf16[4,8]) {
      %a = convert[dtype=f64] %x; %b = convert[dtype=f64] %w
      %y = contract[spec="mk,nk->mn"] %a, %b
      return %y })");
}

}  // namespace
}  // namespace gradatim::passes

#include "passes/simplify/half_products.h"

#include "passes/composites/accumulate.h"
#include "passes/expect_rewrite.h"
#include "passes/scan/products.h"

namespace gradatim::passes {
namespace {

constexpr std::string_view kPair = R"(
  graph(%x: bf16[2,8], %w: bf16[4,8]) {
    %a = convert[dtype=f32] %x; %b = convert[dtype=f32] %w
    %y = contract[spec="mk,nk->mn"] %a, %b
    return %y })";

constexpr std::string_view kMixed = R"(
  graph(%x: f16[2,8], %w: bf16[4,8], %z: f32[2,8]) {
    %a = convert[dtype=f32] %x; %b = convert[dtype=f32] %w
    %p = contract[spec="mk,nk->mn"] %a, %b; %q = contract[spec="mk,nk->mn"] %z, %b
    return %p, %q })";

Pass fold_pairs_from(double least) {
  return [=](const ir::Graph& graph) {
    return fold_widened_pairs(graph, [&](DType, double work) { return work >= least; });
  };
}

TEST(HalfProducts, ReadEachOperandAsItIsStored) {
  expect_rewrite(fold_widened_operands, kMixed, /*expected=*/R"(
    graph(%x: f16[2,8], %w: bf16[4,8], %z: f32[2,8]) {
      %p = contract[spec="mk,nk->mn"] %x, %w; %q = contract[spec="mk,nk->mn"] %z, %w
      return %p, %q })");
  expect_same_values(fold_widened_operands, kMixed);
}

TEST(HalfProducts, LeaveOtherConversionsAlone) {
  expect_unchanged(fold_widened_operands, R"(
    graph(%x: f32[2,8], %w: bf16[4,8]) {
      %a = convert[dtype=f64] %x; %b = convert[dtype=f64] %w
      %y = contract[spec="mk,nk->mn"] %a, %b
      return %y })");
}

TEST(HalfProducts, PairsNeedOneDtypeAndEnoughWork) {
  expect_rewrite(fold_pairs_from(64), kPair, /*expected=*/R"(
    graph(%x: bf16[2,8], %w: bf16[4,8]) {
      %y = contract[spec="mk,nk->mn"] %x, %w
      return %y })");
  expect_unchanged(fold_pairs_from(65), kPair);
  expect_unchanged(fold_pairs_from(0), kMixed);
}

TEST(HalfProducts, AccumulateInF32) {
  expect_rewrite(accumulate_products, R"(
    graph(%x: bf16[4,4], %y: bf16[4,4]) {
      %p = contract[spec="mk,kn->mn"] %x, %x; %q = contract[spec="mk,kn->mn"] %y, %x
      %s = add %p, %q
      return %s })",
                 /*expected=*/R"(
    graph(%x: bf16[4,4], %y: bf16[4,4]) {
      %p = contract[spec="mk,kn->mn"] %x, %x
      %s = composite[name="contract_add", spec="mk,kn->mn"](%a = %y, %b = %x, %c = %p) {
        %q = contract[spec="mk,kn->mn"] %a, %b; %t = add %c, %q; yield %t }
      return %s })");
}

// The sums are of a product of two xs, of one with a const, and of one that rounds its result.
TEST(HalfProducts, MoveOutOfAScanWithoutSummingInHalfPrecision) {
  constexpr std::string_view kScan = R"(
    graph(%zero: f32[4,4], %xs: bf16[6,4,4], %w: bf16[4,4]) {
      %a, %b, %c, %ys = scan[length=6] carry(%s = %zero, %t = %zero, %u = %zero) xs(%x = %xs) consts(%k = %w) {
        %p = contract[spec="km,kn->mn"] %x, %x; %q = contract[spec="mk,kn->mn"] %x, %k
        %r = contract[dtype=bf16, spec="mk,kn->mn"] %x, %x; %wide = convert[dtype=f32] %r
        %s2 = add %s, %p; %t2 = add %t, %q; %u2 = add %u, %wide
        yield %s2, %t2, %u2, %r }
      return %a, %b, %c, %ys })";
  const Pass move = [](const ir::Graph& graph) { return move_products(graph, 1024); };
  EXPECT_NE(ir::print(move(ir::parse(kScan))).find("tkm,tkn->mn"), std::string::npos);
  expect_same_values(move, kScan, /*tolerance=*/1e-5);
}

}  // namespace
}  // namespace gradatim::passes

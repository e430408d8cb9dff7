#include "backends/cuda/passes/join_products.h"

#include "passes/expect_rewrite.h"

namespace gradatim::cuda {
namespace {

using passes::expect_unchanged;

void expect_joined(std::string_view before, std::string_view expected,
                   const passes::Pass& pass = join_products) {
  passes::expect_rewrite(pass, before, expected);
  passes::expect_same_values(pass, before, /*tolerance=*/1e-5);
}

TEST(JoinProducts, OfOneActivationWithSeveralWeights) {
  expect_joined(R"(
    graph(%x: bf16[2,3,4], %wq: f32[16,4], %wk: f32[8,4]) {
      %a = convert[dtype=bf16] %wq; %q = contract[spec="bmk,nk->bmn"] %x, %a; %e = exp %q
      %b = convert[dtype=bf16] %wk; %k = contract[spec="bmk,nk->bmn"] %x, %b; %f = sin %k
      return %e, %f })",
                /*expected=*/R"(
    graph(%x: bf16[2,3,4], %wq: f32[16,4], %wk: f32[8,4]) {
      %a = convert[dtype=bf16] %wq; %b = convert[dtype=bf16] %wk; %w = concat[axis=0] %a, %b
      %y = contract[spec="bmk,nk->bmn"] %x, %w
      %q = slice[axis=2, size=16, start=0, step=1] %y; %k = slice[axis=2, size=8, start=16, step=1] %y
      %e = exp %q; %f = sin %k
      return %e, %f })");
}

TEST(JoinProducts, OfTheInputGradientAndTheWeightGradients) {
  expect_joined(R"(
    graph(%x: bf16[3,4], %wq: f32[16,4], %wk: f32[8,4], %gq: f32[3,16], %gk: f32[3,8], %r: f32[3,4]) {
      %a = convert[dtype=bf16] %wq; %dq = convert[dtype=bf16] %gq
      %p = contract[spec="mn,nk->mk"] %dq, %a; %dwq = contract[spec="mk,mn->nk"] %x, %dq
      %s = add %r, %p; %u = neg %dwq
      %b = convert[dtype=bf16] %wk; %dk = convert[dtype=bf16] %gk
      %q = contract[spec="mn,nk->mk"] %dk, %b; %dwk = contract[spec="mk,mn->nk"] %x, %dk
      %dx = add %s, %q; %v = neg %dwk
      return %dx, %u, %v })",
                /*expected=*/R"(
    graph(%x: bf16[3,4], %wq: f32[16,4], %wk: f32[8,4], %gq: f32[3,16], %gk: f32[3,8], %r: f32[3,4]) {
      %a = convert[dtype=bf16] %wq; %dq = convert[dtype=bf16] %gq
      %b = convert[dtype=bf16] %wk; %dk = convert[dtype=bf16] %gk
      %dy = concat[axis=1] %dq, %dk; %w = concat[axis=0] %a, %b
      %p = contract[spec="mn,nk->mk"] %dy, %w; %dx = add %r, %p
      %dw = contract[spec="mk,mn->nk"] %x, %dy
      %dwq = slice[axis=0, size=16, start=0, step=1] %dw
      %dwk = slice[axis=0, size=8, start=16, step=1] %dw
      %u = neg %dwq; %v = neg %dwk
      return %dx, %u, %v })");
}

TEST(JoinProducts, CopiesOutASmallPartThatIsSaved) {
  expect_joined(R"(
    graph(%x: f32[3,4], %wq: f32[4,16], %wv: f32[4,8]) {
      %a = convert[dtype=f64] %wq; %b = convert[dtype=f64] %wv; %d = convert[dtype=f64] %x
      %q = contract[spec="mk,kn->mn"] %d, %a; %v = contract[spec="mk,kn->mn"] %d, %b; %e = exp %q
      %g = cumsum[axis=0] %v @("", backward, "", 0)
      return %e, %g })",
                /*expected=*/R"(
    graph(%x: f32[3,4], %wq: f32[4,16], %wv: f32[4,8]) {
      %a = convert[dtype=f64] %wq; %b = convert[dtype=f64] %wv; %d = convert[dtype=f64] %x
      %w = concat[axis=1] %a, %b; %y = contract[spec="mk,kn->mn"] %d, %w
      %q = slice[axis=1, size=16, start=0, step=1] %y; %s = slice[axis=1, size=8, start=16, step=1] %y
      %v = concat[axis=1] %s; %e = exp %q; %g = cumsum[axis=0] %v
      return %e, %g })");
}

TEST(JoinProducts, KeepsChecksInOrder) {
  const ir::Graph joined = join_products(ir::parse(R"(
    graph(%x: bf16[4], %wq: f32[8,4], %wk: f32[8,4], %good: bool[]) {
      %a = convert[dtype=bf16] %wq; %q = contract[spec="k,nk->n"] %x, %a; print[text="first"] %q
      check[text="second"] %good
      %b = convert[dtype=bf16] %wk; %k = contract[spec="k,nk->n"] %x, %b; %e = exp %k
      return %e })"));
  const std::string text = ir::print(joined);
  EXPECT_NE(text.find("concat"), std::string::npos);
  EXPECT_LT(text.find("first"), text.find("second"));
}

TEST(JoinProducts, LeavesApartWhatWouldCostMoreThanItSaves) {
  for (const std::string_view second : {
           // A stored weight, or a returned result, would be copied.
           R"(%k = contract[spec="mk,nk->mn"] %x, %stored; %y = exp %k)",
           R"(%b = convert[dtype=bf16] %w; %y = contract[spec="mk,nk->mn"] %x, %b)",
           // It is unaligned, a chunk, of another kind, or in another phase.
           R"(%b = convert[dtype=bf16] %odd; %k = contract[spec="mk,nk->mn"] %x, %b; %y = exp %k)",
           R"(%s = slice[axis=0, size=8, start=0, step=1] %odd; %b = convert[dtype=bf16] %s
              %k = contract[spec="mk,nk->mn"] %x, %b; %y = exp %k)",
           R"(%k = contract[dtype=bf16, spec="mk,nk->mn"] %x, %a; %y = convert[dtype=f32] %k)",
           R"(%k = contract[spec="mk,nk->mn"] %x, %a @("", backward, "", 0); %y = exp %k)",
           // Other work lies between.
           R"(%c = composite[name="f"](%i = %e) { yield %i }
              %k = contract[spec="mk,nk->mn"] %x, %a; %y = add %k, %c)",
       }) {
    expect_unchanged(join_products, R"(
      graph(%x: bf16[3,4], %w: f32[8,4], %odd: f32[9,4], %stored: bf16[8,4]) {
        %a = convert[dtype=bf16] %w; %q = contract[spec="mk,nk->mn"] %x, %a; %e = exp %q
        )" + std::string(second) + "\nreturn %e, %y }");
  }
}

TEST(JoinProducts, CopiesStoredWeightsForALargeActivation) {
  const ir::Graph joined = join_products(ir::parse(R"(
    graph(%x: bf16[4096,64], %wq: bf16[64,64], %wk: bf16[64,64]) {
      %q = contract[spec="mk,nk->mn"] %x, %wq; %k = contract[spec="mk,nk->mn"] %x, %wk
      %y = mul %q, %k
      return %y })"));
  EXPECT_EQ(std::ranges::count(joined.ops(), ir::OpKind::contract, &ir::Op::kind), 1);
}

TEST(JoinProducts, CopiesNoStoredWeightWhoseResultAnAdapterAddsTo) {
  expect_unchanged(join_products, R"(
    graph(%x: bf16[4096,64], %w: bf16[64,64], %a: bf16[8,64], %b: bf16[64,8]) {
      %p = contract[spec="mk,nk->mn"] %x, %w; %t = contract[spec="mk,nk->mn"] %x, %a
      %h = convert[dtype=bf16] %t; %q = contract[spec="mk,nk->mn"] %h, %b; %y = add %p, %q
      return %y })");
}

TEST(JoinProducts, InAScanJoinsTheWeightsOnceBeforeIt) {
  expect_joined(R"(
    graph(%h: f32[2,8], %u: f32[8,8], %v: f32[8,8]) {
      %r = scan[length=3] carry(%c = %h) consts(%a = %u, %b = %v) {
        %p = contract[spec="mk,kn->mn"] %c, %a; %q = contract[spec="mk,kn->mn"] %c, %b
        %m = mul %p, %q; %n = tanh %m; yield %n }
      return %r })",
                /*expected=*/R"(
    graph(%h: f32[2,8], %u: f32[8,8], %v: f32[8,8]) {
      %w = concat[axis=1] %u, %v
      %r = scan[length=3] carry(%c = %h) consts(%a = %w) {
        %y = contract[spec="mk,kn->mn"] %c, %a
        %p = slice[axis=1, size=8, start=0, step=1] %y; %q = slice[axis=1, size=8, start=8, step=1] %y
        %m = mul %p, %q; %n = tanh %m; yield %n }
      return %r })",
                join_products_in_scans);
}

}  // namespace
}  // namespace gradatim::cuda

#include "passes/composites/precision.h"

#include "passes/expect_rewrite.h"
#include "passes/memory/recompute.h"

namespace gradatim::passes {
namespace {

TEST(Precision, AMatrixAndItsTransposeShareOneCopy) {
  expect_rewrite(round_operands, R"(
    graph(%w: f32[4,8]) {
      %t = transpose[order=[1,0]] %w
      %y = contract[spec="mk,kn->mn"] %w, %t
      return %y })",
                 /*expected=*/R"(
    graph(%w: f32[4,8]) {
      %n = convert[dtype=bf16] %w; %a = convert[dtype=f32] %n
      %t = transpose[order=[1,0]] %n; %b = convert[dtype=f32] %t
      %y = contract[spec="mk,kn->mn"] %a, %b
      return %y })");
}

TEST(Precision, SlicesWhatIsBf16AndConvertsOnlyTheSliceOfTheRest) {
  expect_rewrite(round_operands, R"(
    graph(%x: f32[9,8], %w: bf16[9,8]) {
      %a = slice[axis=0, size=2, start=1, step=1] %x
      %v = convert[dtype=f32] %w; %b = slice[axis=0, size=4, start=0, step=1] %v
      %y = contract[spec="mk,nk->mn"] %a, %b
      return %y })",
                 /*expected=*/R"(
    graph(%x: f32[9,8], %w: bf16[9,8]) {
      %s = slice[axis=0, size=2, start=1, step=1] %x
      %n = convert[dtype=bf16] %s; %a = convert[dtype=f32] %n
      %t = slice[axis=0, size=4, start=0, step=1] %w; %b = convert[dtype=f32] %t
      %y = contract[spec="mk,nk->mn"] %a, %b
      return %y })");
}

TEST(Precision, RoundsForwardResultsAndTheirRepeatsButNoGradient) {
  expect_rewrite(round_activations, R"(
    graph(%x: f32[4,4]) {
      %y = contract[spec="mk,nk->mn"] %x, %x
      %r = contract[spec="mk,kn->mn"] %y, %x @("", recompute, "", 0)
      %g = contract[spec="km,kn->mn"] %r, %x @("", backward, "", 0)
      return %g })",
                 /*expected=*/R"(
    graph(%x: f32[4,4]) {
      %p = contract[spec="mk,nk->mn"] %x, %x
      %n = convert[dtype=bf16] %p; %y = convert[dtype=f32] %n
      %q = contract[spec="mk,kn->mn"] %y, %x
      %m = convert[dtype=bf16] %q; %r = convert[dtype=f32] %m
      %g = contract[spec="km,kn->mn"] %r, %x
      return %g })");
}

TEST(Precision, LeavesAloneUpdatesF64AndProductsThatSumNothing) {
  for (const auto pass : {round_activations, round_operands}) {
    expect_unchanged(pass, R"(
      graph(%x: f32[4,4], %d: f64[4,4], %positions: f32[4,1]) {
        %u = contract[spec="mk,nk->mn"] %x, %x @("optimizer", update, "", 0)
        %e = contract[spec="mk,nk->mn"] %d, %d
        %angles = contract[spec="mk,nk->mn"] %positions, %positions
        return %u, %e, %angles })");
  }
}

// Its terms are smaller, but the backward pass would begin by making every sum again.
TEST(Precision, AResidualStreamIsSavedInPlaceOfItsTerms) {
  const ir::Graph graph = round_activations(ir::parse(R"(
    graph(%x: f32[4,4], %w: f32[4,4]) {
      %p = contract[spec="mk,nk->mn"] %x, %w; %h = add %x, %p
      %q = contract[spec="mk,nk->mn"] %h, %w; %i = add %h, %q
      %r = contract[spec="mk,nk->mn"] %i, %w; %j = add %i, %r
      %a = mul %j, %i @("", backward, "", 0)
      %b = mul %a, %h @("", backward, "", 0)
      return %b })"));
  const Saved saved = choose_saved(graph);
  std::string kinds;
  for (const ir::Op& op : graph.ops()) {
    if (saved[op.result()]) kinds += std::string(info(op.kind).name) + " ";
  }
  EXPECT_EQ(kinds, "convert add add ");
}

}  // namespace
}  // namespace gradatim::passes

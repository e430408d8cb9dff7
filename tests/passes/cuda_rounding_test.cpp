// The passes that keep a GPU's activations and weights in bf16.
#include <fmt/format.h>

#include "backends/cuda/passes/round_products.h"
#include "backends/cuda/passes/saved_weights.h"
#include "passes/composites/accumulate.h"
#include "passes/expect_rewrite.h"

namespace gradatim::cuda {
namespace {

constexpr std::string_view kMatrices = "graph(%x: bf16[4,4], %w: bf16[4,4], %f: f32[4,4]) {\n";

std::string with_matrices(std::string_view ops) { return std::string(kMatrices).append(ops) + "}"; }

TEST(RoundProducts, LetsTheLargerProductAddToTheSmaller) {
  constexpr std::string_view kAdapter = R"(
    graph(%x: bf16[4,8], %w: bf16[4,8], %t: bf16[4,2], %b: bf16[4,2]) {
      %p = contract[dtype=bf16, spec="mk,nk->mn"] %x, %w; %y = convert[dtype=f32] %p
      %q = contract[dtype=bf16, spec="mr,nr->mn"] %t, %b; %z = convert[dtype=f32] %q
      %s = add %y, %z; %n = convert[dtype=bf16] %s
      return %n })";
  passes::expect_rewrite(round_products, kAdapter, /*expected=*/R"(
    graph(%x: bf16[4,8], %w: bf16[4,8], %t: bf16[4,2], %b: bf16[4,2]) {
      %q = contract[dtype=bf16, spec="mr,nr->mn"] %t, %b
      %n = composite[name="contract_add", spec="mk,nk->mn"](%i = %x, %j = %w, %total = %q) {
        %p = contract[spec="mk,nk->mn"] %i, %j; %z = convert[dtype=f32] %total
        %s = add %z, %p; %r = convert[dtype=bf16] %s; yield %r }
      return %n })");
  passes::expect_same_values(round_products, kAdapter, /*tolerance=*/0.04);
}

TEST(RoundProducts, JoinsAndLooksUpInBf16) {
  passes::expect_rewrite(round_products, R"(
    graph(%x: bf16[4,4], %i: i64[8,1]) {
      %p = contract[spec="mk,nk->mn"] %x, %x; %q = contract[spec="km,nk->mn"] %x, %x
      %c = concat[axis=0] %p, %q; %g = gather[axis=1] %c, %i; %h = convert[dtype=bf16] %g
      %y = contract[spec="mk,nk->mn"] %h, %h
      return %y })",
                         /*expected=*/R"(
    graph(%x: bf16[4,4], %i: i64[8,1]) {
      %p = contract[dtype=bf16, spec="mk,nk->mn"] %x, %x
      %q = contract[dtype=bf16, spec="km,nk->mn"] %x, %x
      %c = concat[axis=0] %p, %q; %g = gather[axis=1] %c, %i
      %y = contract[spec="mk,nk->mn"] %g, %g
      return %y })");
}

TEST(RoundProducts, LeavesWideWhatMustKeepItsPrecision) {
  for (const std::string_view ops : {
           // A weight's gradient, even if the update multiplies by it.
           R"(%p = contract[spec="mk,nk->mn"] %x, %w; %y = exp %p; return %y)",
           R"(%p = contract[spec="mk,nk->mn"] %x, %w
              %y = contract[spec="mk,nk->mn"] %p, %p @("", update, "", 0); return %y)",
           // A result, the parts of a long sum, and a product of f32.
           R"(%p = contract[spec="mk,nk->mn"] %x, %w; %y = contract[spec="mk,nk->mn"] %p, %p
              return %p, %y)",
           R"(%p = contract[spec="mk,nk->mn"] %x, %w; %s = reduce_sum[axes=[0]] %p
              %y = contract[spec="mk,nk->mn"] %s, %s; return %y)",
           R"(%p = contract[spec="mk,nk->mn"] %f, %f; %y = contract[spec="mk,nk->mn"] %p, %p
              return %y)",
           // A term that something else reads.
           R"(%p = contract[dtype=bf16, spec="mk,nk->mn"] %x, %w; %a = convert[dtype=f32] %p
              %q = contract[dtype=bf16, spec="km,nk->mn"] %x, %w; %b = convert[dtype=f32] %q
              %y = add %a, %b; return %y, %a)",
       }) {
    passes::expect_unchanged(round_products, with_matrices(ops));
  }
}

TEST(RoundProducts, RoundsOnlyAShortSum) {
  const auto is_rounded = [](int terms) {
    std::string ops = R"(%s1 = contract[spec="mk,nk->mn"] %x, %w)";
    for (int i = 2; i <= terms; ++i) {
      ops += fmt::format("\n%p{0} = contract[spec=\"mk,nk->mn\"] %x, %w; %s{0} = add %s{1}, %p{0}",
                         i, i - 1);
    }
    ops += fmt::format("\n%y = contract[spec=\"mk,nk->mn\"] %s{}, %f; return %y", terms);
    const ir::Graph summed =
        passes::remove_dead_code(passes::accumulate_products(ir::parse(with_matrices(ops))));
    const ir::Graph rounded = round_products(summed);
    passes::expect_same_values(summed, rounded, /*tolerance=*/0.2);
    return ir::print(rounded).find("dtype=bf16") != std::string::npos;
  };
  EXPECT_TRUE(is_rounded(4));
  EXPECT_FALSE(is_rounded(5));
}

TEST(AddProductsEarly, PassesWhatLayBetweenTheTerms) {
  const ir::Graph summed = passes::remove_dead_code(passes::accumulate_products(
      ir::parse(with_matrices(R"(%p = contract[spec="mk,nk->mn"] %x, %w; %e = exp %f
                       %q = contract[spec="km,nk->mn"] %x, %w; %s = add %p, %q; return %s, %e)"))));
  const ir::Graph early = passes::add_products_early(summed);
  EXPECT_TRUE(passes::is_contract_add(summed.ops()[2]));
  EXPECT_TRUE(passes::is_contract_add(early.ops()[1]));
  passes::expect_same_values(summed, early);
}

TEST(SaveConvertedWeights, SharesOnlyAConcatOfTheSameParts) {
  const auto concats_with = [](std::string_view parts) {
    const ir::Graph before = ir::parse(fmt::format(R"(
      graph(%u: f32[4,4], %v: f32[4,4]) {{
        %a = convert[dtype=bf16] %u; %b = convert[dtype=bf16] %v; %c = concat[axis=0] %a, %b
        %d = concat[axis=0] {} @("", backward, "", 0); %y = contract[spec="mk,nk->mn"] %c, %d
        return %y }})",
                                                   parts));
    const ir::Graph after = save_converted_weights(before);
    passes::expect_same_values(before, after);
    return std::ranges::count(after.ops(), ir::OpKind::concat, &ir::Op::kind);
  };
  EXPECT_EQ(concats_with("%a, %b"), 1);
  EXPECT_EQ(concats_with("%b, %a"), 2);
}

TEST(SaveConvertedWeights, SavesNoActivationAndNothingThatIsReadOnce) {
  passes::expect_unchanged(save_converted_weights, with_matrices(R"(
    %n = convert[dtype=bf16] %f; %y = contract[spec="mk,nk->mn"] %x, %n
    %e = exp %f; %h = convert[dtype=bf16] %e
    %dw = contract[spec="mk,nk->mn"] %x, %h @("", backward, "", 0); return %y, %dw)"));
}

}  // namespace
}  // namespace gradatim::cuda

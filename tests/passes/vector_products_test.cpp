#include "backends/cpu/passes/vector_products.h"

#include "passes/expect_rewrite.h"

namespace gradatim::passes {
namespace {

using cpu::reduce_vector_products;

TEST(VectorProducts, BecomeSumsAlongTheRows) {
  expect_rewrite(reduce_vector_products, R"(
    graph(%x: f32[1,1,256], %w: f32[300,256]) {
      %y = contract[spec="Amk,nk->Amn"] %x, %w
      return %y })",
                 /*expected=*/R"(
    graph(%x: f32[1,1,256], %w: f32[300,256]) {
      %row = reshape[shape=[1,256]] %x; %rows = broadcast[shape=[300,256]] %row
      %terms = mul %w, %rows; %sums = reduce_sum[axes=[1]] %terms
      %y = reshape[shape=[1,1,300]] %sums
      return %y })");
}

TEST(VectorProducts, AreToldFromOtherProducts) {
  expect_unchanged(reduce_vector_products, R"(
    graph(%x: f32[256], %two: f32[2,256], %w: f32[256,256], %small: f32[8,256]) {
      %down = contract[spec="k,kn->n"] %x, %w
      %scaled = contract[spec="k,nk->nk"] %x, %w
      %both = contract[spec="mk,nk->mn"] %two, %w
      %cached = contract[spec="k,nk->n"] %x, %small
      return %down, %scaled, %both, %cached })");
}

}  // namespace
}  // namespace gradatim::passes

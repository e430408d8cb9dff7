// Mixed precision, as explicit conversions: to round `x` is to replace it by
// convert[f32](convert[bf16](x)). The interpreter thus defines the result, and `split` finds the
// bf16 values to save.
//
// Both passes leave alone the update phase, all that is not f32, and products that sum nothing,
// such as positions times frequencies. No choice depends on what reads a value, so a forward op and
// its repeat in a gradient's body give the same bits. Both leave dead ops.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Rounds the results of forward products and convolutions, the operands of convolutions and of
// grouped products, and the queries, keys and values of attention. Gradients stay f32. It runs
// before composites are expanded, so the logits within a loss stay f32 too.
//
//   graph(%x: f32[4,4]) { %y = contract[spec="mk,nk->mn"] %x, %x; return %y }
//
// becomes
//
//   graph(%x: f32[4,4]) {
//     %p = contract[spec="mk,nk->mn"] %x, %x
//     %n = convert[dtype=bf16] %p; %y = convert[dtype=f32] %n
//     return %y }
[[nodiscard]] ir::Graph round_activations(const ir::Graph& graph);

// Rounds both operands of each product. No view lies between the widening and the product, so
// simplify/half_products.h can fold one into the other.
//
//   graph(%x: f32[4,4]) { %y = contract[spec="mk,nk->mn"] %x, %x; return %y }
//
// becomes
//
//   graph(%x: f32[4,4]) {
//     %n = convert[dtype=bf16] %x; %w = convert[dtype=f32] %n
//     %y = contract[spec="mk,nk->mn"] %w, %w
//     return %y }
[[nodiscard]] ir::Graph round_operands(const ir::Graph& graph);

}  // namespace gradatim::passes

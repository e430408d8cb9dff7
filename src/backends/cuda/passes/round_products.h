#pragma once

#include "ir/graph.h"

namespace gradatim::cuda {

// Keeps in bf16 the results of bf16 products that lead to further products, as PyTorch's autocast
// does: the gradients of activations, and the logits of a loss. The gradients of weights lead to
// none, and stay f32. In a short sum of bf16 results, such as a layer's and its adapter's, the
// larger product adds to the other in place. Bodies are left alone. It leaves dead ops.
//
//   graph(%g: bf16[4,4], %w: bf16[4,4]) {
//     %dx = contract[spec="mn,nk->mk"] %g, %w; %e = exp %dx; %h = convert[dtype=bf16] %e
//     %dw = contract[spec="mn,mk->nk"] %h, %g
//     return %dw }
//
// becomes
//
//   graph(%g: bf16[4,4], %w: bf16[4,4]) {
//     %n = contract[dtype=bf16, spec="mn,nk->mk"] %g, %w; %dx = convert[dtype=f32] %n
//     %e = exp %dx; %h = convert[dtype=bf16] %e
//     %dw = contract[spec="mn,mk->nk"] %h, %g
//     return %dw }
[[nodiscard]] ir::Graph round_products(const ir::Graph& graph);

}  // namespace gradatim::cuda

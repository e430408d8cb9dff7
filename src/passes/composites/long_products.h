#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// A product sums in f32, so its error grows with the length of the sum. A long one with a thin
// result, such as a dot product, becomes a batch of shorter ones, which threads can share, and a
// `reduce_sum`, which accumulates in f64.
//
//   graph(%x: f32[8192], %y: f32[8192]) { %d = contract[spec="k,k->"] %x, %y; return %d }
//
// becomes
//
//   graph(%x: f32[8192], %y: f32[8192]) {
//     %xs = reshape[shape=[64,128]] %x; %ys = reshape[shape=[64,128]] %y
//     %parts = contract[spec="tk,tk->t"] %xs, %ys; %sum = reduce_sum[axes=[0]] %parts
//     %d = reshape[shape=[]] %sum
//     return %d }
[[nodiscard]] ir::Graph split_long_products(const ir::Graph& graph);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::cpu {

// A product of one vector with each row of a large matrix uses every element once, so packing or
// widening the matrix would cost more than the product. It becomes a multiplication and a sum,
// which fuse with the matrix's conversion into one pass over its memory.
//
//   graph(%x: f32[1,256], %w: f32[256,256]) { %y = contract[spec="mk,nk->nm"] %x, %w; return %y }
//
// becomes
//
//   graph(%x: f32[1,256], %w: f32[256,256]) {
//     %b = broadcast[shape=[256,256]] %x; %m = mul %w, %b; %y = reduce_sum[axes=[1]] %m
//     return %y }
[[nodiscard]] ir::Graph reduce_vector_products(const ir::Graph& graph);

}  // namespace gradatim::cpu

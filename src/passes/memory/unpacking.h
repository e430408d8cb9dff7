#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Gives each product its own copy of the ops that unpack a quantized operand, just before it. A
// copy that two products shared would stay in memory between them, at many times the stored size.
//
// Unpacking starts where bytes are broadcast, once for each value that they hold. It goes on
// through views, and through pointwise ops whose other operands are constants or broadcasts.
// Results are unchanged, and the old ops are left dead. CSE would undo it.
//
//   graph(%x: f32[2,4], %codes: u8[1,4]) {
//     %b = broadcast[shape=[2,4]] %codes; %w = convert[dtype=f32] %b
//     %y = contract[spec="mk,nk->mn"] %x, %w
//     %dx = contract[spec="mn,nk->mk"] %y, %w
//     return %dx }
//
// becomes
//
//   graph(%x: f32[2,4], %codes: u8[1,4]) {
//     %b = broadcast[shape=[2,4]] %codes; %w = convert[dtype=f32] %b
//     %y = contract[spec="mk,nk->mn"] %x, %w
//     %c = broadcast[shape=[2,4]] %codes; %v = convert[dtype=f32] %c
//     %dx = contract[spec="mn,nk->mk"] %y, %v
//     return %dx }
[[nodiscard]] ir::Graph unpack_at_each_product(const ir::Graph& graph);

// Whether the graph or any of its loops unpacks something.
bool has_unpacking(const ir::Graph& graph);

}  // namespace gradatim::passes

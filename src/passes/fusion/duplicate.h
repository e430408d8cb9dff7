#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Gives each pointwise op or reduction its own copy of a cheap operand, so that a kernel computes
// that operand where it would have read it from memory. An op is cheap if it converts, scales or
// shifts one tensor that is in memory anyway, and is no larger than its result. A conversion is
// copied past views too, and an iota past a broadcast. Results are unchanged; it leaves dead ops,
// and no CSE may follow.
//
//   graph(%x: bf16[4,8]) {
//     %w = convert[dtype=f32] %x; %t = transpose[order=[1,0]] %w; %a = exp %t; %b = sin %w
//     return %a, %b }
//
// becomes
//
//   graph(%x: bf16[4,8]) {
//     %t = transpose[order=[1,0]] %x; %u = convert[dtype=f32] %t; %a = exp %u
//     %w = convert[dtype=f32] %x; %b = sin %w
//     return %a, %b }
[[nodiscard]] ir::Graph duplicate_cheap_ops(const ir::Graph& graph);

}  // namespace gradatim::passes

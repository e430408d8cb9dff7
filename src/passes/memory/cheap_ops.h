#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// A value is cheap if a few pointwise ops of the phase compute it from tensors that are no larger
// in all, not counting broadcasts, and it need not be in memory for any other op. For each value,
// those tensors, or none if it is not cheap.
std::vector<std::vector<ir::Value>> sources_of_cheap_values(const ir::Graph& graph, Phase phase);

// Under a budget several layers may be recomputed at once, long before their gradients. A kernel
// that is far from a cheap recomputed value computes it once more, so that only its sources wait in
// memory. Results are unchanged; it leaves dead ops, and no CSE may follow.
//
//   graph(%x: bf16[4,4], %y: f32[4,4]) {
//     %w = convert[dtype=f32] %x @("", recompute, "", 0); %a = mul %w, %y
//     %b = contract[spec="mk,kn->mn"] %a, %y; %c = contract[spec="mk,kn->mn"] %b, %y
//     %d = contract[spec="mk,kn->mn"] %c, %y; %e = mul %d, %w
//     return %e }
//
// becomes
//
//   graph(%x: bf16[4,4], %y: f32[4,4]) {
//     %w = convert[dtype=f32] %x; %a = mul %w, %y
//     %b = contract[spec="mk,kn->mn"] %a, %y; %c = contract[spec="mk,kn->mn"] %b, %y
//     %d = contract[spec="mk,kn->mn"] %c, %y; %again = convert[dtype=f32] %x; %e = mul %d, %again
//     return %e }
[[nodiscard]] ir::Graph repeat_cheap_ops(const ir::Graph& graph);

}  // namespace gradatim::passes

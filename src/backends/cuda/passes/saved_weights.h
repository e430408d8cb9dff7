#pragma once

#include "ir/graph.h"

namespace gradatim::cuda {

// Makes the backward pass read the bf16 weights of the forward pass, where it would have converted
// them again. The fastest plan saves every concat, so each weight becomes one, at no cost: lowering
// computes the part in place. A budget may still drop it. Results are unchanged.
//
//   graph(%x: bf16[4,4], %w: f32[4,4]) {
//     %n = convert[dtype=bf16] %w; %y = contract[dtype=bf16, spec="mk,nk->mn"] %x, %n
//     %dx = contract[spec="mn,nk->mk"] %y, %n @("", backward, "", 0)
//     return %dx }
//
// becomes
//
//   graph(%x: bf16[4,4], %w: f32[4,4]) {
//     %n = convert[dtype=bf16] %w; %s = concat[axis=0] %n
//     %y = contract[dtype=bf16, spec="mk,nk->mn"] %x, %s
//     %dx = contract[spec="mn,nk->mk"] %y, %s
//     return %dx }
[[nodiscard]] ir::Graph save_converted_weights(const ir::Graph& graph);

}  // namespace gradatim::cuda

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// The positions of the graph's ops, in an order in which each update runs as soon as it can write
// in place: when its gradient is ready, the old value has been read, and nothing can fail any more.
// The gradient's memory is then free for the rest of the backward pass. The graph may be fused.
std::vector<int> order_with_early_updates(const ir::Graph& graph);

// Puts the graph in that order.
//
//   graph(%w: f32[8], %g: f32[8]) {
//     %a = cumsum[axis=0] %w; %b = cumsum[axis=0] %a; %new = sub %w, %g
//     store %w, %new
//     return %b }
//
// becomes
//
//   graph(%w: f32[8], %g: f32[8]) {
//     %a = cumsum[axis=0] %w; %new = sub %w, %g; %b = cumsum[axis=0] %a
//     store %w, %new
//     return %b }
[[nodiscard]] ir::Graph run_updates_early(const ir::Graph& graph);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Removes the ops that lead to no output or effect, in loops too, and the unused operands and
// results of scans.
//
//   graph(%x: f32[8]) {
//     %r, %ys = scan[length=4] carry(%c = %x) { %n = exp %c; %y = sin %c; yield %n, %y }
//     return %r }
//
// becomes
//
//   graph(%x: f32[8]) { %r = scan[length=4] carry(%c = %x) { %n = exp %c; yield %n }; return %r }
[[nodiscard]] ir::Graph remove_dead_code(const ir::Graph& graph);

// The same, but it keeps a scan's unused xs and the scans inside it, by which `split_scans` pairs a
// scan with its gradient.
[[nodiscard]] ir::Graph remove_dead_results(const ir::Graph& graph);

// The same, but a scan that stays is left as it is.
[[nodiscard]] ir::Graph remove_dead_ops(const ir::Graph& graph);

}  // namespace gradatim::passes

// A composite with the attribute `full_precision` is expanded later than the others: after operands
// have been rounded to bf16, and after checks for NaN have been added, which so see only its
// results.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

bool is_full_precision(const ir::Op& op);
// Whether the graph or one of its loops holds such a composite.
bool has_full_precision(const ir::Graph& graph);

// Replaces each of them by its body, whose ops all take its origin.
//
//   graph(%x: f32[4,4]) {
//     %y = composite[full_precision=1, name="multiply"](%a = %x) {
//       %p = contract[spec="mk,kn->mn"] %a, %a; yield %p }
//     return %y }
//
// becomes
//
//   graph(%x: f32[4,4]) { %y = contract[spec="mk,kn->mn"] %x, %x; return %y }
[[nodiscard]] ir::Graph expand_full_precision(const ir::Graph& graph);

}  // namespace gradatim::passes

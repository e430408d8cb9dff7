#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Marks a gather or scatter_add as checked if an earlier one has used the same indices on an axis
// of the same extent. It then cannot fail, so stores need not wait for it.
//
//   graph(%x: f32[8], %y: f32[8], %i: i64[2]) {
//     %a = gather[axis=0] %x, %i; %b = gather[axis=0] %y, %i
//     return %a, %b }
//
// becomes
//
//   graph(%x: f32[8], %y: f32[8], %i: i64[2]) {
//     %a = gather[axis=0] %x, %i; %b = gather[axis=0, checked=1] %y, %i
//     return %a, %b }
[[nodiscard]] ir::Graph mark_checked_indices(const ir::Graph& graph);

}  // namespace gradatim::passes

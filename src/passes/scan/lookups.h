#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Takes a scan's look-ups in a const table out of the loop: one gather before it, if the indices
// need no carry, and one scatter_add after it for the table's gradient. No cost of a step then
// grows with the table, and the table does not tie the batch's rows together. It leaves dead ops.
//
//   graph(%h: f32[2], %ids: i64[4,2], %table: f32[9]) {
//     %r = scan[length=4] carry(%c = %h) xs(%i = %ids) consts(%t = %table) {
//       %x = gather[axis=0] %t, %i; %n = mul %c, %x; yield %n }
//     return %r }
//
// becomes
//
//   graph(%h: f32[2], %ids: i64[4,2], %table: f32[9]) {
//     %row = reshape[shape=[1,9]] %table; %t = broadcast[shape=[4,9]] %row
//     %xs = gather[axis=1] %t, %ids
//     %r = scan[length=4] carry(%c = %h) xs(%x = %xs) { %n = mul %c, %x; yield %n }
//     return %r }
[[nodiscard]] ir::Graph move_lookups(const ir::Graph& graph);

}  // namespace gradatim::passes

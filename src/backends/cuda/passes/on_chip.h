// Chooses the scans that become one kernel each, and shares their rows among its blocks.
#pragma once

#include "ir/scan.h"

namespace gradatim::cuda {

// Whether the rows can be cut so that one block has room for the weights and for its part of a
// step, and the step has too little work to gain from a library.
bool fits_on_chip(const ir::Scan& scan);

// Puts each such scan inside parallel ops, one for each axis that is cut, with a part for each
// block. A scan that is small enough needs no independent rows: it becomes a single part.
//
//   graph(%h: f32[2,32]) {
//     %r = scan[length=9] carry(%c = %h) { %n = cumsum[axis=1] %c; yield %n }
//     return %r }
//
// becomes
//
//   graph(%h: f32[2,32]) {
//     %r = parallel[operand_axes=[0], parts=2, result_axes=[0]](%part: f32[1,32] = %h) {
//       %s = scan[length=9] carry(%c = %part) { %n = cumsum[axis=1] %c; yield %n }; yield %s }
//     return %r }
[[nodiscard]] ir::Graph split_into_blocks(const ir::Graph& graph);

// Gives [on_chip=1] to each parallel op, and to the loops in it. See lowering/lower_scan.h.
[[nodiscard]] ir::Graph mark_on_chip(const ir::Graph& fused);

}  // namespace gradatim::cuda

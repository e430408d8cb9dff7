#pragma once

#include "ir/graph.h"

namespace gradatim::cpu {

// Puts a scan whose rows are independent, and whose weights fit a core's cache, inside a parallel
// op, so that the threads need no barrier between steps. A sum over the rows is made for each part
// and added up afterwards. On two threads,
//
//   graph(%h: f32[64]) {
//     %r = scan[length=9000] carry(%c = %h) { %n = sin %c; yield %n }
//     return %r }
//
// becomes
//
//   graph(%h: f32[64]) {
//     %r = parallel[operand_axes=[0], parts=2, result_axes=[0]](%part: f32[32] = %h) {
//       %s = scan[length=9000] carry(%c = %part) { %n = sin %c; yield %n }; yield %s }
//     return %r }
[[nodiscard]] ir::Graph split_rows(const ir::Graph& graph, int threads);

}  // namespace gradatim::cpu

// For a program with too many launches to be one CUDA graph. These passes leave any other alone.
#pragma once

#include "ir/graph.h"

namespace gradatim::cuda {

// Makes each long scan a scan over chunks of a few hundred launches.
//
//   graph(%h: f32[8]) {
//     %r = scan[length=51200] carry(%c = %h) { %n = sin %c; yield %n }
//     return %r }
//
// becomes
//
//   graph(%h: f32[8]) {
//     %r = scan[length=100] carry(%outer = %h) {
//       %s = scan[length=512] carry(%c = %outer) { %n = sin %c; yield %n }; yield %s }
//     return %r }
[[nodiscard]] ir::Graph chunk_long_loops(const ir::Graph& fused);

// Gives [staged=1] to the scans whose steps are such chunks. A chunk then has the same addresses
// every time, so one small graph can be launched again and again. See lowering/lower_scan.h.
[[nodiscard]] ir::Graph stage_long_loops(const ir::Graph& fused);

}  // namespace gradatim::cuda

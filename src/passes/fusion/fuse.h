#pragma once

#include "ir/graph.h"
#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Puts every pointwise op, reduction, iota and random op inside a fusion: see grouping.h. Views and
// constants stay outside, just before their first reader, and stores come last. Each reduction must
// have one axis.
//
//   graph(%x: f32[4,8]) { %e = exp %x; %s = reduce_sum[axes=[1]] %e; return %s }
//
// becomes
//
//   graph(%x: f32[4,8]) {
//     %s = fusion(%a = %x) { %e = exp %a; %r = reduce_sum[axes=[1]] %e; yield %r }
//     return %s }
[[nodiscard]] ir::Graph fuse(const ir::Graph& graph, const FusionLimits& limits);

}  // namespace gradatim::passes

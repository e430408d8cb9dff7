#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Adds a check after each op that could make a NaN, and before the first use of each floating-point
// input. A value that only a select reads is checked only where it is selected.
//
//   graph(%i: i64[8]) { %x = convert[dtype=f32] %i; %y = log %x; return %y }
//
// becomes
//
//   graph(%i: i64[8]) {
//     %x = convert[dtype=f32] %i; %y = log %x
//     %same = eq %y, %y; %all = reduce_min[axes=[0]] %same; %ok = reshape[shape=[]] %all
//     check[nan=1, text="log made a NaN"] %ok
//     return %y }
[[nodiscard]] ir::Graph add_nan_checks(const ir::Graph& graph);

}  // namespace gradatim::passes

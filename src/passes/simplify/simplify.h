#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Folds constants and views, removes ops that do nothing, and computes on values before they are
// broadcast. Afterwards only constants are empty and every reduction shrinks its operand.
//
//   graph(%x: f32[1]) {
//     %b = broadcast[shape=[8]] %x; %one = constant[dtype=f32, shape=[8], value=1.0]
//     %m = mul %b, %one; %y = exp %m
//     return %y }
//
// becomes
//
//   graph(%x: f32[1]) { %e = exp %x; %y = broadcast[shape=[8]] %e; return %y }
//
// Results keep their bits, with one exception. A sum with the zero-padded gradient of a slice or a
// gather loses the zeros, which may change the sign of a zero or the order of the sum.
[[nodiscard]] ir::Graph simplify(const ir::Graph& graph);

}  // namespace gradatim::passes

#pragma once

#include <functional>

#include "ir/graph.h"

namespace gradatim::passes {

// Gives each chosen constant a new last input: an f64[] for a real, and otherwise an i64[]. So one
// program serves for all their values. `is_chosen` sees the constants in order, those in the bodies
// of scans, calls and checkpoints too. A composite keeps its own, since kernels rely on them.
//
//   graph(%x: f32[8]) {
//     %t = constant[dtype=f32, shape=[8], value=0.5]; %y = mul %x, %t; return %y }
//
// becomes
//
//   graph(%x: f32[8], %n: f64[]) {
//     %a = convert[dtype=f32] %n; %b = reshape[shape=[1]] %a; %t = broadcast[shape=[8]] %b
//     %y = mul %x, %t; return %y }
[[nodiscard]] ir::Graph lift_constants(const ir::Graph& graph,
                                       const std::function<bool(const ir::Op&)>& is_chosen);

// Equal for graphs that differ only in the values of the constants that can be lifted. `visit` sees
// those, in the same order.
Hash hash_without_constants(const ir::Graph& graph,
                            const std::function<void(const ir::Op&)>& visit);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Where a pointwise op is read only through slices, and reads only what is in memory anyway,
// slices its operands instead. It can then be fused with the slices' readers, as the sum of an
// LSTM's gates is with their activations. Results are unchanged; it leaves dead ops.
//
//   graph(%x: f32[8], %b: f32[8]) {
//     %s = add %x, %b; %gate = slice[axis=0, size=4, start=4, step=1] %s; %y = tanh %gate
//     return %y }
//
// becomes
//
//   graph(%x: f32[8], %b: f32[8]) {
//     %u = slice[axis=0, size=4, start=4, step=1] %x
//     %v = slice[axis=0, size=4, start=4, step=1] %b; %gate = add %u, %v; %y = tanh %gate
//     return %y }
[[nodiscard]] ir::Graph slice_operands(const ir::Graph& graph);

}  // namespace gradatim::passes

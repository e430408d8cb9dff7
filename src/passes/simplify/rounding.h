#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Where every reader of an f32 value rounds it to bf16, or every one to f16, the value is rounded
// where it is made, ahead of any views and concats. A product of operands of that type rounds its
// own result. So no f32 copy reaches memory. Results are unchanged; it leaves dead ops.
//
//   graph(%x: bf16[4,4], %e: f32[4,4]) {
//     %p = contract[spec="mk,nk->mn"] %x, %x; %c = concat[axis=1] %p, %e
//     %y = convert[dtype=bf16] %c
//     return %y }
//
// becomes
//
//   graph(%x: bf16[4,4], %e: f32[4,4]) {
//     %p = contract[dtype=bf16, spec="mk,nk->mn"] %x, %x; %n = convert[dtype=bf16] %e
//     %y = concat[axis=1] %p, %n
//     return %y }
[[nodiscard]] ir::Graph round_at_source(const ir::Graph& graph);

}  // namespace gradatim::passes

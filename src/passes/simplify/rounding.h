#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Where every reader of an f32 value rounds it to bf16, or every one to f16, the value is rounded
// where it is made, ahead of any views and concats. A product of operands of that type rounds its
// own result. So no f32 copy reaches memory. Results are unchanged; it leaves dead ops.
//
//   %p = contract[spec="mk,nk->mn"] %x, %w        %p = contract[dtype=bf16, spec="mk,nk->mn"] %x,
//   %w %c = concat[axis=1] %p, %e               =>   %n = convert[dtype=bf16] %e %y =
//   convert[dtype=bf16] %c                   %y = concat[axis=1] %p, %n
[[nodiscard]] ir::Graph round_at_source(const ir::Graph& graph);

}  // namespace gradatim::passes

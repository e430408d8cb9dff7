#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Folds constants and views, drops ops that do nothing, and computes on values before they are
// broadcast. Afterwards only constants are empty and every reduction shrinks its operand.
//
// Results are unchanged, bit for bit, but for sums with the zero-padded gradients of slices and
// gathers: those lose their zeros, which may change the sign of a zero or the order of a sum.
[[nodiscard]] ir::Graph simplify(const ir::Graph& graph);

}  // namespace gradatim::passes

// The passes, in order. Each keeps a graph's inputs and outputs, in number, order and type.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// A recorded graph, simplified. The only composites left are those that have a tuned kernel.
// With `check_nan`, it fails at the first op that makes a NaN.
[[nodiscard]] ir::Graph optimize(const ir::Graph& recorded, bool check_nan = false);

// An optimized graph, with every pointwise op and reduction inside a fusion.
[[nodiscard]] ir::Graph form_kernels(const ir::Graph& optimized);

}  // namespace gradatim::passes

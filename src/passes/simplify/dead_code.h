#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards every op leads to an output or a store, in loops too, and a scan has no operand or
// result that goes unused.
[[nodiscard]] ir::Graph remove_dead_code(const ir::Graph& graph);

// The same, but it leaves what `split_scans` finds pairs by: a scan's unused xs, and the scans
// inside it.
[[nodiscard]] ir::Graph remove_dead_results(const ir::Graph& graph);

}  // namespace gradatim::passes

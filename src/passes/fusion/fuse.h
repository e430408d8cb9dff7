#pragma once

#include "ir/graph.h"
#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Afterwards every pointwise op, reduction, iota and random op is inside a fusion: see grouping.h.
// Views and constants stay outside, just before their first reader, and stores come last.
// Each reduction must have one axis.
[[nodiscard]] ir::Graph fuse(const ir::Graph& graph, const FusionLimits& limits);

}  // namespace gradatim::passes

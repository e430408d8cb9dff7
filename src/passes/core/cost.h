#pragma once

#include "ir/graph.h"
#include "passes/core/device_spec.h"

namespace gradatim::passes {

// The attribute of a composite that has no kernel: it stays whole only until it is scheduled.
inline constexpr const char* kInlinedLater = "inlined_later";

// Roughly how long an op or a graph takes at these rates, by default those of one CPU thread. The
// estimate comes from sizes alone, so that no plan depends on a timing. It is for comparing plans.
double estimate_seconds(const ir::Graph& graph, const ir::Op& op, const Rates& rates = {});
double estimate_seconds(const ir::Graph& graph, const Rates& rates = {});

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"
#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Roughly how long one thread takes. These come from sizes alone, so that no plan depends on a
// timing; they are good for comparing plans.
double estimate_seconds(const ir::Graph& graph, const ir::Op& op, const Rates& rates = {});
double estimate_seconds(const ir::Graph& graph, const Rates& rates = {});

}  // namespace gradatim::passes

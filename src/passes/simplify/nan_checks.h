#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards a check follows each op that could make a NaN, and precedes the first use of each
// floating-point input. A NaN that only a select reads counts where the select takes it.
[[nodiscard]] ir::Graph add_nan_checks(const ir::Graph& graph);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards no scan body holds an op that depends only on its consts, but for constants, stacks
// and barriers. Results are unchanged; hoisted values enter as consts, so bodies stay closed.
[[nodiscard]] ir::Graph hoist_invariants(const ir::Graph& graph);

}  // namespace gradatim::passes

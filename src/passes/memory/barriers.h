#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// For a compiler that would merge recomputation with the forward pass, or start it early.
// Afterwards each run of recomputed ops reads earlier values only through a barrier, which also
// waits for the op before the run. A checkpoint's own barrier stays as it is.
[[nodiscard]] ir::Graph guard_recomputation(const ir::Graph& graph);

}  // namespace gradatim::passes

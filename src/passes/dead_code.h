#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards every op leads to an output or a store.
[[nodiscard]] ir::Graph remove_dead_code(const ir::Graph& graph);

}  // namespace gradatim::passes

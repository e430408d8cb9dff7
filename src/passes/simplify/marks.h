#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards there is no mark_sharding op, in loops either.
[[nodiscard]] ir::Graph remove_marks(const ir::Graph& graph);

bool has_marks(const ir::Graph& graph);

}  // namespace gradatim::passes

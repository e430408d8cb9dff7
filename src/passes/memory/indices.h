#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards a gather or scatter_add is also marked as checked if an earlier one has met the same
// indices for an axis of the same extent. It then cannot fail, so stores need not wait for it.
[[nodiscard]] ir::Graph mark_checked_indices(const ir::Graph& graph);

}  // namespace gradatim::passes

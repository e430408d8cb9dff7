#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards no two ops have the same kind, operands, attributes and body. The first of them stays,
// with its origin.
[[nodiscard]] ir::Graph merge_common_ops(const ir::Graph& graph);

}  // namespace gradatim::passes

#pragma once

#include <gradatim/compile.h>

#include "ir/graph.h"

namespace gradatim::detail {

// Lists in `report` what a scheduled graph saves, and what it computes again.
void list_activations(const ir::Graph& graph, Report& report);

}  // namespace gradatim::detail

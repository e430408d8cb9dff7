#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Takes a scan's look-ups in a const table out of the loop: one gather before it, if the indices
// need no carry, and one scatter_add after it for the table's gradient. A step then costs nothing
// that grows with the table, and the table keeps no thread from having its own rows. It leaves dead
// ops.
[[nodiscard]] ir::Graph move_lookups(const ir::Graph& graph);

}  // namespace gradatim::passes

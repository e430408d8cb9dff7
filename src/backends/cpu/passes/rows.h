#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards a scan whose rows are independent, and whose weights fit a core's cache, lies inside
// a parallel op: the threads part once, before the loop. A sum over the rows is made for each part
// and added up after it.
[[nodiscard]] ir::Graph split_rows(const ir::Graph& graph, int threads);

}  // namespace gradatim::passes

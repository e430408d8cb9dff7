#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// The positions of the graph's ops, in an order in which each update runs as soon as it can write
// in place: when its gradient is ready, the old value has been read, and nothing can fail any more.
// The gradient's memory is then free for the rest of the backward pass.
std::vector<int> order_with_early_updates(const ir::Graph& graph);

// The graph in that order.
[[nodiscard]] ir::Graph run_updates_early(const ir::Graph& graph);

}  // namespace gradatim::passes

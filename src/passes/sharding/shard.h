#pragma once

#include "ir/graph.h"
#include "ir/input_sharding.h"

namespace gradatim::passes {

// From the graph of the whole batch to the one that each of several ranks runs.
//
// The batch is the axis that a mark splits, or the first of a spread argument. It is followed from
// op to op, and a reduction over it becomes a collective. Spread state is gathered where it is
// needed whole, and is updated in its parts. Outputs are whole. An op that mixes rows is an Error.
// The graph has no calls, and only tuned composites. It leaves dead ops.
[[nodiscard]] ir::Graph shard(const ir::Graph& graph, int ranks,
                              const std::vector<ir::InputSharding>& inputs);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Removes every mark_sharding op, in loops too.
//
//   graph(%x: f32[8]) { %m = mark_sharding[mesh="data:2", spec="data"] %x; return %m }
//
// becomes
//
//   graph(%x: f32[8]) { return %x }
[[nodiscard]] ir::Graph remove_marks(const ir::Graph& graph);

bool has_marks(const ir::Graph& graph);

}  // namespace gradatim::passes

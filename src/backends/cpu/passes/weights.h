#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Weights up to this size stay in a core's cache from one step of a loop to the next.
inline constexpr std::int64_t kCachedWeightBytes = std::int64_t{1} << 20;

// Afterwards each small const that a scan multiplies by has the product's last axis last, as a
// register tile reads it. The transposition is made once, before the loop.
[[nodiscard]] ir::Graph orient_weights(const ir::Graph& graph);

}  // namespace gradatim::passes

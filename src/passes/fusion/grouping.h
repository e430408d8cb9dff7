// Which ops share a loop nest.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Ops that run in one sweep over `shape`. With an `axis` the sweep is over rows along it: members
// may also reduce a row, compute on what that gives, and broadcast it back over the row.
struct Group {
  Shape shape;
  std::optional<std::int64_t> axis;
  // Positions in the graph, ascending. Views and constants are members of no group.
  std::vector<int> members;
  // The position at which the group runs: after all that it reads, before all that reads it.
  int time = 0;

  // Whether it reduces across memory, as the sums of a norm over channels-last images do.
  bool reduces_columns() const { return axis && *axis + 1 < std::ssize(shape); }
};

// Puts each pointwise op, reduction, iota and random op in one group.
std::vector<Group> group_ops(const ir::Graph& graph, const FusionLimits& limits);

}  // namespace gradatim::passes

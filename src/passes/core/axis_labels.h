// Which axes of an op's operands and result go together, as the letters of an einsum do.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace gradatim::passes {

// If all the axes with one label are cut into the same parts, the op can run on each part alone.
// Where the result lacks the label, the op reduces over it.
struct AxisLabels {
  // The op moves elements along this axis, or broadcasts along it.
  static constexpr int kNone = -1;

  std::vector<std::vector<int>> operands;
  std::vector<int> result;
};

// Nothing for a reshape, an effect, a barrier and an op with a body.
std::optional<AxisLabels> label_axes(const ir::Graph& graph, const ir::Op& op);

// The position of `label` among `labels`, or -1.
int axis_with(const std::vector<int>& labels, int label);

}  // namespace gradatim::passes

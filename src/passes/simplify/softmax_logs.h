#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// `softmax` gives 0 for a weight that would be subnormal, whose logarithm is an ordinary number.
// This has the logarithm of a softmax, or of a selection from one, read the weights with their
// subnormals. All other ops still read the zeros.
[[nodiscard]] ir::Graph keep_softmax_logs_finite(const ir::Graph& graph);

// Whether the graph returns a softmax or takes the logarithm of an input, so that the pass could
// miss a pair if it ran on this graph apart from its caller.
bool may_share_a_softmax_log(const ir::Graph& graph);

}  // namespace gradatim::passes

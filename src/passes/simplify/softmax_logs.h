#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// `softmax` gives 0 for a weight that would be subnormal, whose logarithm is an ordinary number.
// This has the logarithm of a softmax, or of a selection from one, read the weights with their
// subnormals. All other ops still read the zeros.
[[nodiscard]] ir::Graph keep_softmax_logs_finite(const ir::Graph& graph);

}  // namespace gradatim::passes

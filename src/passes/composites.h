#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards the only composites are attention, convolution, pooling and their gradients, in
// forms that have a tuned kernel. Linear cross-entropy has become plain ops on chunks of rows,
// which get the loss and its gradients in one sweep. Every other composite has become its body.
[[nodiscard]] ir::Graph expand_composites(const ir::Graph& graph);

}  // namespace gradatim::passes

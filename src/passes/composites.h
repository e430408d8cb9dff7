#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards the only composites are "attention" and "attention_grad" in forms that the tiled
// kernel computes. Linear cross-entropy has become plain ops on chunks of rows, which get the loss
// and its gradients in one sweep. Every other composite has become its body.
[[nodiscard]] ir::Graph expand_composites(const ir::Graph& graph);

}  // namespace gradatim::passes

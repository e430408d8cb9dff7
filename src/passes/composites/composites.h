#pragma once

#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Afterwards the only composites are attention, convolution, pooling and their gradients, in
// forms that have a tuned kernel. Linear cross-entropy has become plain ops on chunks of rows,
// which get the loss and its gradients in one sweep. Every other composite has become its body.
// If the rows will be split among `ranks`, `max_logits` is for each.
[[nodiscard]] ir::Graph expand_composites(const ir::Graph& graph, const DeviceSpec& device,
                                          std::int64_t max_logits, int ranks = 1);

// Those of the largest linear cross-entropy in a graph that has no calls, or 0.
std::int64_t most_logits(const ir::Graph& graph);

}  // namespace gradatim::passes

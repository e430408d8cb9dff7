#pragma once

#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Replaces each composite that the device has no kernel for by its body.
//
//   graph(%x: f32[8]) {
//     %y = composite[name="silu"](%a = %x) { %s = sigmoid %a; %m = mul %a, %s; yield %m }
//     return %y }
//
// becomes
//
//   graph(%x: f32[8]) { %s = sigmoid %x; %y = mul %x, %s; return %y }
//
// Linear cross-entropy and its gradients become one sweep over chunks of rows: see cross_entropy.h.
// A chunk has at most `max_logits` logits on each of the `ranks`.
[[nodiscard]] ir::Graph expand_composites(const ir::Graph& graph, const DeviceSpec& device,
                                          std::int64_t max_logits, int ranks = 1);

// How many logits the largest linear cross-entropy has, or 0. The graph has no calls.
std::int64_t most_logits(const ir::Graph& graph);

}  // namespace gradatim::passes

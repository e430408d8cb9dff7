// The pipeline for a deep model, in which each distinct layer goes through the passes once.
//
// A layer and its gradient are optimized, cut and scheduled as one graph, and their two bodies are
// sealed in calls. The passes then run on the short graph around those calls, and the fused bodies
// are stamped out in their place. Lowering sees an ordinary fused graph.
#pragma once

#include <optional>

#include "passes/core/device_spec.h"

namespace gradatim::passes {

// The calls that were stamped out, and the distinct layers that were planned for them.
struct SharedCalls {
  int calls = 0;
  int layers = 0;
};

struct LayeredPlan {
  // As from `schedule` and `form_kernels`. The first is only for reports, so its updates, which are
  // most of its ops, are still sealed.
  ir::Graph scheduled;
  ir::Graph fused;
  SharedCalls shared;
};

// The fastest plan for one rank, or nothing if no stack is worth planning apart. Nothing is fused
// or recomputed across the edge of a sealed layer, so two layers of each stack are first planned in
// both ways, and the stack is inlined as usual if sealing would cost time or memory.
std::optional<LayeredPlan> plan_by_layers(const ir::Graph& recorded, const DeviceSpec& device,
                                          DType precision);

}  // namespace gradatim::passes

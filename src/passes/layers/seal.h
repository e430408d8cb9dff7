// Replacing the layers of a stack by calls of ops that are already planned.
#pragma once

#include "passes/layers/stacks.h"
#include "passes/memory/recompute.h"

namespace gradatim::passes {

// The ops of a layer, in their final order.
struct LayerBodies {
  // From the operands of the call, to its results that are used and then the saved values.
  ir::BodyPtr forward;
  // From the layer's operands at the positions `kept`, and then all that `forward` gives, to the
  // results of the gradient that are used. Null if there is no gradient.
  ir::BodyPtr backward;
  std::vector<std::size_t> kept;
};

// Cuts the graph of `one_layer`, once it is scheduled. Nothing if the passes have made its forward
// ops wait for a cotangent.
std::optional<LayerBodies> cut_layer(const ir::Graph& scheduled, const Stack& stack);

struct SealedStack {
  Stack stack;
  LayerBodies bodies;
};

// Gives each call of these stacks its planned body, and the attribute `sealed`. No pass inlines
// such a call or looks into it. For a layer that needs only its own result for its gradient,
//
//   %y = call(%x) { exp }; %dx = call(%x, %dy) { exp, mul }
//
// becomes
//
//   %y, %saved = call[sealed=1](%x) { exp }; %dx = call[sealed=1](%dy, %y, %saved) { mul }
[[nodiscard]] ir::Graph seal_layers(const ir::Graph& recorded, std::span<const SealedStack> stacks);

}  // namespace gradatim::passes

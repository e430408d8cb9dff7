// The backward graph for a caller who has used only some results of the forward graph.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

struct PartialBackward {
  ir::Graph graph;
  // The positions that its inputs and outputs had in the whole backward graph.
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
};

// `is_absent` has a flag for each input, which is set for the cotangents of unused results. Zeros
// could not stand for those, since zero times an infinite slope is NaN. So what is linear in them
// is removed, along with the gradients that have no other term. With %dz absent,
//
//   graph(%s: f32[8], %t: f32[8], %dy: f32[8], %dz: f32[8]) {
//     %a = mul %dy, %s; %b = div %dz, %t; %dx = add %a, %b
//     return %dx, %b }
//
// becomes
//
//   graph(%s: f32[8], %dy: f32[8]) { %a = mul %dy, %s; return %a }
[[nodiscard]] PartialBackward drop_cotangents(const ir::Graph& backward,
                                              const std::vector<bool>& is_absent);

}  // namespace gradatim::passes

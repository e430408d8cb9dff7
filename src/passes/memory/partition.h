// The forward/backward partition, for a caller who gives the cotangents only later.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

struct Partition {
  // From the arguments, to the results and then the saved values. It has all the effects.
  ir::Graph forward;
  // From the `kept` arguments, the saved values and the cotangents, to the gradients.
  ir::Graph backward;
  std::vector<std::size_t> kept;
};

// `joint` is optimized, and stores nothing. It takes `arguments` arguments and then cotangents, and
// gives `results` results and then gradients. What is saved is the minimum cut. With one of each,
//
//   graph(%x: f32[8], %dy: f32[8]) {
//     %s = cumsum[axis=0] %x; %y = sin %s; %c = cos %s; %ds = mul %dy, %c
//     return %y, %ds }
//
// has this forward graph
//
//   graph(%x: f32[8]) { %s = cumsum[axis=0] %x; %y = sin %s; %c = cos %s; return %y, %c }
//
// and a backward graph that multiplies %dy by the saved %c.
//
// The arguments at the positions `transient` may change before the backward graph runs. None of
// them is kept: the forward graph saves a copy, or values computed from it.
[[nodiscard]] Partition partition(const ir::Graph& joint, std::size_t arguments,
                                  std::size_t results,
                                  const std::vector<std::size_t>& transient = {});

}  // namespace gradatim::passes

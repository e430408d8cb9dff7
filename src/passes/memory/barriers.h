#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Keeps another compiler from merging recomputation with the forward pass, or starting it early.
// Each run of recomputed ops reads earlier values only through a barrier, which also waits for the
// backward op before the run. A checkpoint's own barrier stays as it is.
//
//   graph(%x: f32[8], %dy: f32[8]) {
//     %g = neg %dy @("", backward, "", 0)
//     %e = exp %x @("", recompute, "", 0)
//     return %g, %e }
//
// becomes
//
//   graph(%x: f32[8], %dy: f32[8]) {
//     %g = neg %dy; %late, %h = optimization_barrier %x, %g; %e = exp %late
//     return %h, %e }
[[nodiscard]] ir::Graph guard_recomputation(const ir::Graph& graph);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Finds the modules that have recorded the same ops from the same lines, though nobody marked them
// as pure, and gives them the calls that a pure module has: one for the forward pass, and one for
// the gradient, which repeats the first one's ops. The scopes show where a module begins and ends.
// The outermost ones are taken of which `least_layers` are alike, with `least_ops` ops each.
//
// It goes by what was recorded, so nothing that the code read, wrote or branched on can mislead it.
// Inlining the calls gives the same ops back.
//
//   graph(%x: f32[8], %d: f32[8]) {
//     %y = exp %x @("layers.0", forward, "", 0)
//     %z = exp %y @("layers.1", forward, "", 0)
//     %dy = mul %d, %z @("layers.1", backward, "", 0)
//     %dx = mul %dy, %y @("layers.0", backward, "", 0)
//     return %z, %dx }
//
// becomes
//
//   graph(%x: f32[8], %d: f32[8]) {
//     %y = call(%a = %x) { %e = exp %a; yield %e }
//     %z = call(%a = %y) { %e = exp %a; yield %e }
//     %dy = call(%a = %y, %g = %d) { %e = exp %a; %m = mul %g, %e; yield %m }
//     %dx = call(%a = %x, %g = %dy) { %e = exp %a; %m = mul %g, %e; yield %m }
//     return %z, %dx }
[[nodiscard]] ir::Graph outline_layers(const ir::Graph& graph, std::size_t least_layers,
                                       int least_ops);

}  // namespace gradatim::passes

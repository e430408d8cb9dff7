#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Makes one call of all that the optimizer does to one parameter, so that the updates of alike
// parameters form a stack. Those are the pointwise ops and calls of the update phase that pass
// tensors to one another, with their constants. It leaves dead ops.
//
//   graph(%w: f32[8], %g: f32[8], %rate: f32[1]) {
//     %r = broadcast[shape=[8]] %rate; %d = mul %r, %g @("", update, "", 0)
//     %new = sub %w, %d @("", update, "", 0)
//     store %w, %new
//     return }
//
// becomes
//
//   graph(%w: f32[8], %g: f32[8], %rate: f32[1]) {
//     %new = call(%a = %rate, %b = %g, %c = %w) {
//       %r = broadcast[shape=[8]] %a; %d = mul %r, %b; %n = sub %c, %d; yield %n }
//     store %w, %new
//     return }
[[nodiscard]] ir::Graph outline_updates(const ir::Graph& graph);

}  // namespace gradatim::passes

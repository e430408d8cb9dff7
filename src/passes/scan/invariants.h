#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Moves the ops that depend only on a scan's consts out of its body, except constants, stacks and
// barriers. Results are unchanged; hoisted values enter as consts, so bodies stay closed.
//
//   graph(%h: f32[8], %w: f32[8]) {
//     %r = scan[length=4] carry(%c = %h) consts(%k = %w) { %e = exp %k; %n = mul %c, %e; yield %n }
//     return %r }
//
// becomes
//
//   graph(%h: f32[8], %w: f32[8]) {
//     %e = exp %w
//     %r = scan[length=4] carry(%c = %h) consts(%k = %e) { %n = mul %c, %k; yield %n }
//     return %r }
[[nodiscard]] ir::Graph hoist_invariants(const ir::Graph& graph);

}  // namespace gradatim::passes

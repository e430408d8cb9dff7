#pragma once

#include <optional>

#include "passes/core/device_spec.h"

namespace gradatim::passes {

// Replaces each sealed call by the ops of its body, with origins that lie within the call's.
// `finish` is first applied to each distinct body, once. If there is a phase to pass over, its
// calls stay. An op that has the operands that it had in the call before is not added again, so the
// layers of a stack share their constants and all that they compute from their common operands.
//
//   graph(%x: f32[8], %w: f32[8]) {
//     %y = call[sealed=1](%a = %x, %b = %w) { %e = exp %b; %m = mul %a, %e; yield %m }
//     %z = call[sealed=1](%a = %y, %b = %w) { %e = exp %b; %m = mul %a, %e; yield %m }
//     return %z }
//
// becomes
//
//   graph(%x: f32[8], %w: f32[8]) { %e = exp %w; %y = mul %x, %e; %z = mul %y, %e; return %z }
[[nodiscard]] ir::Graph stamp_layers(const ir::Graph& graph, const Pass& finish,
                                     std::optional<Phase> passed_over = {});

}  // namespace gradatim::passes

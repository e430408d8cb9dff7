#pragma once

#include "ir/graph.h"

namespace gradatim::cpu {

// Weights up to this size stay in a core's cache from one step of a loop to the next.
inline constexpr std::int64_t kCachedWeightBytes = std::int64_t{1} << 20;

// Transposes each small const that a scan multiplies by, once and before the loop, so that the
// product's last axis is its last too. A register tile reads it that way.
//
//   graph(%h: f32[8], %w: f32[8,8]) {
//     %r = scan[length=4] carry(%c = %h) consts(%k = %w) {
//       %n = contract[spec="k,nk->n"] %c, %k; yield %n }
//     return %r }
//
// becomes
//
//   graph(%h: f32[8], %w: f32[8,8]) {
//     %t = transpose[order=[1,0]] %w
//     %r = scan[length=4] carry(%c = %h) consts(%k = %t) {
//       %n = contract[spec="k,kn->n"] %c, %k; yield %n }
//     return %r }
[[nodiscard]] ir::Graph orient_weights(const ir::Graph& graph);

}  // namespace gradatim::cpu

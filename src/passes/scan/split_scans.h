#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// What a scan keeps of each step for its gradient, from the fastest to the smallest.
enum class Saving : std::uint8_t {
  // The minimum cut between the two bodies.
  cut,
  // Little but the carries: the backward body repeats the forward one.
  carries,
  // The carries of every k-th step alone.
  snapshots,
};

// Chooses what a scan saves for its gradient. As recorded, the forward scan stacks its carries, and
// the backward scan repeats the forward ops. Afterwards the forward scan stacks the minimum cut of
// the two bodies, and the backward scan computes only the rest. A const, one of the xs or a y is
// never stacked again. With `snapshots`, run `nest_long_scans` first.
//
//   graph(%h: f32[8]) {
//     %r, %cs = scan[length=4] carry(%c = %h) { %s = cumsum[axis=0] %c; %n = sin %s; yield %n, %c }
//     %d = scan[length=4, reverse=1] carry(%g = %r) xs(%c = %cs) {
//       %s = cumsum[axis=0] %c; %m = mul %g, %s; yield %m } @("", backward, "", 0)
//     return %d }
//
// becomes
//
//   graph(%h: f32[8]) {
//     %r, %ss = scan[length=4] carry(%c = %h) { %s = cumsum[axis=0] %c; %n = sin %s; yield %n, %s }
//     %d = scan[length=4, reverse=1] carry(%g = %r) xs(%s = %ss) { %m = mul %g, %s; yield %m }
//     return %d }
[[nodiscard]] ir::Graph split_scans(const ir::Graph& graph, Saving saving = Saving::cut);

// A scan that stacks a carry both before and after each step stacks it only once, since one stack
// is the other shifted by a step.
//
//   graph(%h: f32[8]) {
//     %r, %old, %new = scan[length=4] carry(%c = %h) { %n = sin %c; yield %n, %c, %n }
//     return %old, %new }
//
// becomes
//
//   graph(%h: f32[8]) {
//     %r, %new = scan[length=4] carry(%c = %h) { %n = sin %c; yield %n, %n }
//     %first = reshape[shape=[1,8]] %h; %all = concat[axis=0] %first, %new
//     %old = slice[axis=0, size=4, start=0, step=1] %all
//     return %old, %new }
[[nodiscard]] ir::Graph share_carries(const ir::Graph& graph);

}  // namespace gradatim::passes

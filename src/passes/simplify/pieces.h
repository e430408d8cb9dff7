#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// A loop that writes `out[t] = h` records a concat of the whole tensor for each step, and the
// gradient of one that reads `x[t]` a sum of whole tensors that are mostly zeros. This follows the
// pieces through such a chain of slices, concats and sums, and joins them only where another op
// reads them, so that time and memory are linear in the loop's length. A graph whose chains are all
// shorter than `long_chain` stays as it is.
//
//   graph(%out: f32[3], %a: f32[1], %b: f32[1]) {
//     %rest = slice[axis=0, size=2, start=1, step=1] %out; %one = concat[axis=0] %a, %rest
//     %head = slice[axis=0, size=1, start=0, step=1] %one
//     %tail = slice[axis=0, size=1, start=2, step=1] %one; %two = concat[axis=0] %head, %b, %tail
//     return %two }
//
// becomes
//
//   graph(%out: f32[3], %a: f32[1], %b: f32[1]) {
//     %tail = slice[axis=0, size=1, start=2, step=1] %out; %two = concat[axis=0] %a, %b, %tail
//     return %two }
//
// As in `simplify`, a sum loses the zeros of padding, which may change the sign of a zero.
[[nodiscard]] ir::Graph join_pieces(const ir::Graph& graph, int long_chain);

}  // namespace gradatim::passes

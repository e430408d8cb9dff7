// What the CPU does with the composites of ir/images.h.
#pragma once

#include "ir/graph.h"

namespace gradatim::cpu {

// Whether the op is one of them, and stays whole.
bool has_image_kernel(const ir::Graph& graph, const ir::Op& op);

// In the graph and in its loops, prepares each for its kernel and then chooses layouts: see
// channels_last.h. Results are unchanged.
//
// An operand that gives only a shape becomes a constant, so that nothing is saved for it. A
// convolution reads operands that were widened from bf16 as they are stored, if its kernel can. And
// one that only mixes the channels of each pixel is a matrix product:
//
//   graph(%x: f32[2,8,6,6], %w: f32[4,8,1,1]) {
//     %y = composite[name="convolution", window=[1,1], ...](%a = %x, %b = %w) { ... }
//     return %y }
//
// becomes
//
//   graph(%x: f32[2,8,6,6], %w: f32[4,8,1,1]) {
//     %m = reshape[shape=[4,8]] %w; %p = contract[spec="nihw,oi->nhwo"] %x, %m
//     %y = transpose[order=[0,3,1,2]] %p
//     return %y }
[[nodiscard]] ir::Graph prepare_images(const ir::Graph& graph);

}  // namespace gradatim::cpu

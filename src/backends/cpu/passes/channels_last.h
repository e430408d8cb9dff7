#pragma once

#include "ir/graph.h"

namespace gradatim::cpu {

// Chooses the order of each value's axes in memory, for the whole graph. Convolution and pooling
// get the attribute `order`, which makes their images channels-last. An op that reads such an image
// is rewritten to work on its axes as they lie, and passes that order on, so an image is reordered
// only where it enters or leaves the graph. Results are unchanged; it leaves dead ops.
//
//   graph(%x: f32[2,6,6,8]) {
//     %image = transpose[order=[0,3,1,2]] %x; %e = exp %image; %s = reduce_sum[axes=[2,3]] %e
//     return %s }
//
// becomes
//
//   graph(%x: f32[2,6,6,8]) {
//     %e = exp %x; %r = reduce_sum[axes=[1,2]] %e; %s = reshape[shape=[2,8,1,1]] %r
//     return %s }
[[nodiscard]] ir::Graph lay_out_channels_last(const ir::Graph& graph);

}  // namespace gradatim::cpu

#pragma once

#include "ir/graph.h"
#include "ir/input_sharding.h"

namespace gradatim::passes {

// Turns the graph of the whole batch into the one that each of several ranks runs.
//
// The batch is the axis that a mark splits, or the first axis of a sharded argument. It is followed
// from op to op, and a reduction over it becomes a collective. Flat-sharded state is gathered where
// it is needed replicated, and each rank updates its own shard. Outputs are replicated. An op that
// mixes the batch's rows is an Error. The graph has no calls, and only composites that have
// kernels. It leaves dead ops. On two ranks, with both inputs sharded,
//
//   graph(%x: f32[6,4], %w: f32[4]) {
//     %g = contract[spec="bd,bd->d"] %x, %x @("", backward, "", 0)
//     %new = sub %w, %g @("", update, "", 0)
//     store %w, %new
//     return }
//
// becomes
//
//   graph(%x: f32[3,4], %w: f32[2]) {
//     %term = contract[spec="bd,bd->d"] %x, %x; %g = reduce_scatter[ranks=2] %term
//     %new = sub %w, %g
//     store %w, %new
//     return }
[[nodiscard]] ir::Graph shard(const ir::Graph& graph, int ranks,
                              const std::vector<ir::InputSharding>& inputs);

}  // namespace gradatim::passes

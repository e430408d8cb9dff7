// When the ranks send, and when they wait. Small tensors travel together, in buckets.
//
// `prefetch` is the share of a graph's collective bytes that may be on their way while it computes.
// With 0, each exchange is waited for at once. These passes keep the order of all other ops.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards each reduce_scatter is an exchange where it stood, and a wait and a sum further on.
[[nodiscard]] ir::Graph place_scatters(const ir::Graph& graph, double prefetch);

// Afterwards each all_gather is an exchange, and a wait just before the first op that reads it.
// With `again`, an input that is read on both sides of much other work is gathered twice, and takes
// no memory in between: once for the forward pass, and once for the backward pass.
[[nodiscard]] ir::Graph place_gathers(const ir::Graph& graph, double prefetch, bool again);

// A tensor of fewer bytes than the first goes into a bucket, which holds at most the second.
inline constexpr std::int64_t kSmallBytes = std::int64_t{256} << 10;
inline constexpr std::int64_t kBucketBytes = std::int64_t{1} << 20;

}  // namespace gradatim::passes

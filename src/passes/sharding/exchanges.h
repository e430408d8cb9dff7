// When the ranks send, and when they wait. Small tensors travel together, in buckets.
//
// `prefetch` is the share of a graph's collective bytes that may be in flight while it computes.
// With 0, each exchange is waited for at once. These passes keep the order of all other ops.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Turns each reduce_scatter into an exchange where it stood, and a wait and a sum further on.
//
//   graph(%term: f32[4]) { %g = reduce_scatter[ranks=2] %term; return %g }
//
// becomes
//
//   graph(%term: f32[4]) {
//     %sent = reshape[shape=[2,2]] %term; %e = exchange[ranks=2] %sent; %terms = wait %e, %sent
//     %sum = reduce_sum[axes=[0]] %terms; %g = reshape[shape=[2]] %sum
//     return %g }
[[nodiscard]] ir::Graph place_scatters(const ir::Graph& graph, double prefetch);

// Turns each all_gather into an exchange, and a wait just before the first op that reads it. With
// `again`, an input that is read both before and after much other work is gathered twice, once for
// the forward pass and once for the backward pass, and takes no memory in between.
//
//   graph(%x: f32[8], %shard: f32[4]) {
//     %w = all_gather[ranks=2] %shard; %a = exp %x; %b = sin %w
//     return %a, %b }
//
// becomes
//
//   graph(%x: f32[8], %shard: f32[4]) {
//     %a = exp %x; %e = exchange[ranks=2] %shard; %w = wait %e, %shard; %b = sin %w
//     return %a, %b }
[[nodiscard]] ir::Graph place_gathers(const ir::Graph& graph, double prefetch, bool again);

// A tensor smaller than kSmallBytes goes into a bucket, which holds at most kBucketBytes.
inline constexpr std::int64_t kSmallBytes = std::int64_t{256} << 10;
inline constexpr std::int64_t kBucketBytes = std::int64_t{1} << 20;

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::cpu {

// A gradient that finds its own softmax holds a tile's scores for all the keys. Past so many, those
// no longer fit the cache.
inline constexpr std::int64_t kLongAttention = 512;

// Lets long attention pass its softmax's statistics to its gradient, which can then take a few keys
// at a time:
//
//   %o = attention %q, %k, %v
//   %dq = attention_grad %q, %k, %v, %g
//
// becomes
//
//   %o, %shift, %norm = attention_with_statistics %q, %k, %v
//   %terms = mul %o, %g; %mean = reduce_sum[axes=[3]] %terms
//   %dq = attention_grad_from_statistics %q, %k, %v, %shift, %norm, %mean, %g
//
// With the attribute `half`, %o is rounded there, so that only its narrow copy need be saved.
[[nodiscard]] ir::Graph save_attention_statistics(const ir::Graph& graph);

}  // namespace gradatim::cpu

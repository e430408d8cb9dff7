#include "backends/cpu/runtime/attention_call.h"

#include <algorithm>

#include "base/shape.h"

namespace gradatim::cpu {

Matrix AttentionCall::matrix(const Frame& frame, const Offsets& offsets, Tensor tensor) const {
  return {frame.at(tensors[tensor]) + offsets[tensor], row_strides[tensor], column_strides[tensor]};
}

std::int64_t AttentionCall::tiles_per_head() const { return ceil_div(queries, tile_queries); }

AttentionCall::Offsets AttentionCall::offsets_of(std::int64_t tile) const {
  Offsets offsets{};
  advance(heads, tile / tiles_per_head(), offsets);
  return offsets;
}

// The short tile has the first queries, which see the fewest keys.
Range AttentionCall::queries_of(std::int64_t tile) const {
  const std::int64_t end = queries - tile % tiles_per_head() * tile_queries;
  return {std::max<std::int64_t>(end - tile_queries, 0), end};
}

Range AttentionCall::keys_seen(Range of_queries) const {
  if (!causal) return {0, keys};
  const std::int64_t ahead = keys - queries;
  const std::int64_t begin = window > 0 ? of_queries.begin + ahead - window + 1 : 0;
  return {std::max<std::int64_t>(begin, 0), std::max<std::int64_t>(of_queries.end + ahead, 0)};
}

}  // namespace gradatim::cpu

// Upper bounds on the memory that cuDNN's attention asks for, on any card.
#pragma once

#include <gradatim/base.h>

namespace gradatim::cuda {

// A call of the backward pass takes as many heads as fit in this many bytes. The query heads that
// share a key head stay in one call even so.
inline constexpr std::int64_t kAttentionWorkspace = std::int64_t{512} << 20;
// A gradient whose smallest call would need more does not go to cuDNN.
inline constexpr std::int64_t kMaxAttentionWorkspace = std::int64_t{4} << 30;

struct AttentionSizes {
  std::int64_t batch, heads, key_heads, queries, keys, key_width, value_width;

  static AttentionSizes of(const Shape& query, const Shape& value) {
    return {query[0], query[1], value[1], query[2], value[2], query[3], value[3]};
  }

  std::int64_t group() const { return heads / key_heads; }
};

std::int64_t forward_workspace(const AttentionSizes& sizes);
// Of the backward pass that repeats its bits.
std::int64_t backward_workspace(const AttentionSizes& sizes);

// The largest call of a backward pass: some of the batch, or else some key heads of one sequence.
AttentionSizes largest_backward_call(const AttentionSizes& sizes);

}  // namespace gradatim::cuda

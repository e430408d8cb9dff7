#include "backends/cuda/passes/attention_workspace.h"

#include <algorithm>

#include "base/shape.h"

namespace gradatim::cuda {
namespace {

// cuDNN pads lengths to its tiles, of which this is the largest.
constexpr std::int64_t kTileLength = 128;
// For descriptors, counters and the alignment of each part.
constexpr std::int64_t kWorkspaceSlack = std::int64_t{1} << 20;
constexpr std::int64_t kFloatBytes = 4;
constexpr std::int64_t kHalfBytes = 2;

// No card needs all of these at once. See CompositeSDPABackwardNode in cuDNN's front end.
std::int64_t backward_bytes_per_head(const AttentionSizes& sizes) {
  const std::int64_t queries = round_up(sizes.queries, kTileLength);
  const std::int64_t keys = round_up(sizes.keys, kTileLength);
  const std::int64_t score_gradients = kHalfBytes * queries * keys;
  const std::int64_t query_accumulator = kFloatBytes * queries * sizes.key_width;
  // Each query head has its own, which are then summed over the group.
  const std::int64_t key_gradients = kFloatBytes * keys * (sizes.key_width + sizes.value_width);
  const std::int64_t softmax_sums = 2 * kFloatBytes * queries;
  return score_gradients + query_accumulator + key_gradients + softmax_sums;
}

// Equal parts need only one plan between them.
std::int64_t even_part(std::int64_t total, std::int64_t most) {
  return ceil_div(total, ceil_div(total, std::max<std::int64_t>(most, 1)));
}

}  // namespace

// The front end adds nothing here. This leaves an engine room for its output and sums in f32.
std::int64_t forward_workspace(const AttentionSizes& sizes) {
  return kWorkspaceSlack + sizes.batch * sizes.heads * round_up(sizes.queries, kTileLength) *
                               (sizes.value_width + 2) * kFloatBytes;
}

std::int64_t backward_workspace(const AttentionSizes& sizes) {
  return kWorkspaceSlack + sizes.batch * sizes.heads * backward_bytes_per_head(sizes);
}

AttentionSizes largest_backward_call(const AttentionSizes& sizes) {
  const std::int64_t heads =
      (kAttentionWorkspace - kWorkspaceSlack) / backward_bytes_per_head(sizes);
  AttentionSizes call = sizes;
  call.batch = even_part(sizes.batch, heads / sizes.heads);
  call.key_heads = even_part(sizes.key_heads, heads / sizes.group());
  call.heads = call.key_heads * sizes.group();
  return call;
}

}  // namespace gradatim::cuda

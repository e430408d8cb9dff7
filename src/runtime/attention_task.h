// Attention and its gradient, a tile of queries at a time.
//
// A tile's scores against the keys that it can see stay in the cache from the product that makes
// them, through a generated softmax kernel, to the products that use them. The gradient computes
// them again, so the forward pass saves nothing. They lie key by key: each lane of a vector then
// has a query to itself, and the softmax never reduces across lanes.
#pragma once

#include <array>

#include "runtime/loops.h"
#include "runtime/tile_multiplier.h"

namespace gradatim::runtime {

struct AttentionCall {
  // A matrix for each head.
  enum Tensor : std::uint8_t {
    // What the softmax kernel takes, in its order. The kernel turns the scores into weights, and
    // the weights' gradient into that of the scores.
    scale,
    dropout_rate,
    dropout_scale,
    mask,
    position,   // Of a key.
    last_seen,  // The position of the last key that a causal query sees.
    random_key,
    element,  // The row-major index of a score.
    scores,
    d_scores,
    // The rest have dense rows.
    query,
    key,
    value,
    output,  // Or its gradient.
    d_query,
    d_key,
    d_value,
    tensor_count,
  };
  // A multiple of every register tile's height. Larger tiles waste more above a causal diagonal.
  static constexpr std::int64_t kTileQueries = 48;

  // A gradient with no buffer is not wanted. The task finds room for the scores itself.
  std::array<Address, tensor_count> tensors;
  Loops heads;
  std::array<std::int64_t, tensor_count> row_strides{};
  std::array<std::int64_t, tensor_count> column_strides{};

  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
  bool causal = false;
  bool backward = false;
  // If not 0, the size of a mask's elements, which are copied to lie as the scores do.
  std::int64_t packed_mask_bytes = 0;

  KernelId softmax = 0;
  // For products that have a column for each query, or for each element of a key or a value.
  Tiles score_tiles{};
  Tiles key_tiles{};
  Tiles value_tiles{};
};

class AttentionTask final : public Task {
 public:
  AttentionTask(AttentionCall call, int threads);

  int parts() const override { return parts_; }
  std::int64_t scratch_bytes() const override;
  void run(const Frame& frame, int part) const override;

 private:
  // From the first head to another.
  using Offsets = std::array<std::intptr_t, AttentionCall::tensor_count>;
  void run_tile(const Frame& frame, const Offsets& offsets, Range queries) const;

  AttentionCall call_;
  int parts_;
};

}  // namespace gradatim::runtime

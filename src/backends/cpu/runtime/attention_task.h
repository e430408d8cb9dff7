// Attention and its gradient, a tile of queries at a time.
//
// A tile's scores against the keys that it can see stay in the cache from the product that makes
// them, through two generated softmax kernels, to the products that use them. The gradient computes
// them again, so the forward pass saves nothing. They lie key by key: each lane of a vector then
// has a query to itself, and the softmax never reduces across lanes.
#pragma once

#include <array>

#include "backends/cpu/runtime/tile_multiplier.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

struct AttentionCall {
  // A matrix for each head.
  enum Tensor : std::uint8_t {
    // What the softmax kernels take, in their order. They turn the scores into weights, and the
    // weights' gradient into that of the scores.
    scale,
    dropout_rate,
    dropout_scale,
    mask,
    position,  // Of a key.
    // The positions of the first key in a causal query's window, and of the last key that it sees.
    first_seen,
    last_seen,
    query_document,
    key_document,
    random_key,
    element,  // The row-major index of a score.
    scores,
    d_scores,
    // For each query, from the first kernel to the second: the factor that makes its weights add up
    // to 1, and the mean of their gradients.
    norm,
    mean,
    // The rest have dense rows.
    query,
    key,
    value,
    output,  // Or its gradient.
    d_query,
    d_key,
    d_value,
    // For each part but the first: its terms of those two, for a key head that an earlier part
    // began.
    d_key_spill,
    d_value_spill,
    tensor_count,
  };
  // From the first head to another.
  using Offsets = std::array<std::intptr_t, tensor_count>;
  // A gradient that the tiles of several heads add to.
  struct Sum {
    Tensor total, spill;
    std::int64_t width;
  };
  // A multiple of every register tile's height. Larger tiles waste more above a causal diagonal.
  static constexpr std::int64_t kTileQueries = 48;

  // A gradient with no buffer is not wanted. The task finds room for the scores itself.
  std::array<Address, tensor_count> tensors;
  Loops heads;
  // So many heads in a row share their keys and values.
  std::int64_t group = 1;
  std::array<std::int64_t, tensor_count> row_strides{};
  std::array<std::int64_t, tensor_count> column_strides{};

  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
  // As in ir/attention.h.
  bool causal = false;
  std::int64_t window = 0;
  bool packed = false;
  bool backward = false;
  // If not 0, the size of a mask's elements, which are copied to lie as the scores do.
  std::int64_t packed_mask_bytes = 0;

  KernelId exponentiate = 0;
  KernelId normalize = 0;
  // For products that have a column for each query, or for each element of a key or a value.
  Tiles score_tiles{};
  Tiles key_tiles{};
  Tiles value_tiles{};
};

// Each part takes a run of tiles, head after head, so a few heads keep many threads busy. These are
// the numbers of their first tiles, and then the end. The runs cost about the same.
std::vector<std::int64_t> share_tiles(const AttentionCall& call, int threads);
// Whether any of those runs starts inside a key head.
bool has_spills(const AttentionCall& call, std::span<const std::int64_t> starts);

class AttentionTask final : public Task {
 public:
  AttentionTask(AttentionCall call, std::vector<std::int64_t> starts);

  int parts() const override { return static_cast<int>(starts_.size()) - 1; }
  // The task that must follow a gradient's, to add the spills in. Null if there are none.
  std::unique_ptr<Task> spill_task() const;
  std::int64_t scratch_bytes() const override;
  void run(const Frame& frame, int part) const override;

 private:
  // Of one head. One that is not wanted has no data.
  using Matrices = std::array<Matrix, AttentionCall::tensor_count>;
  void run_tile(const Frame& frame, const AttentionCall::Offsets& offsets, const Matrices& matrices,
                Range queries) const;

  AttentionCall call_;
  std::vector<AttentionCall::Sum> sums_;
  std::vector<std::int64_t> starts_;
};

}  // namespace gradatim::cpu

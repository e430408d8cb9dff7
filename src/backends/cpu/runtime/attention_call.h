// What the tasks of attention and of its gradient are given.
#pragma once

#include <array>
#include <optional>

#include "backends/cpu/runtime/microkernel.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

// Queries are taken a *tile* at a time. Tiles are numbered head after head.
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
    // As in lowering::Attention. Those with no buffer lie in scratch memory, as the next five do.
    shift,
    norm,
    mean,
    // For each query, over the keys so far: the largest score, the sum of the powers, and by how
    // much the latest keys have shrunk the powers of the earlier ones.
    largest,
    total,
    factor,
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
    // For each part but the first: its terms of those two, for a key head that an earlier part
    // began.
    d_key_spill,
    d_value_spill,
    tensor_count,
  };
  // From the first head to another.
  using Offsets = std::array<std::intptr_t, tensor_count>;

  bool has(Tensor tensor) const { return tensors[tensor].buffer != Address::kNoBuffer; }
  Matrix matrix(const Frame& frame, const Offsets& offsets, Tensor tensor) const;

  std::int64_t tiles_per_head() const;
  Offsets offsets_of(std::int64_t tile) const;
  Range queries_of(std::int64_t tile) const;
  // As far as causality and the window say.
  Range keys_seen(Range of_queries) const;

  // A gradient with no buffer is not wanted.
  std::array<Address, tensor_count> tensors;
  Loops heads;
  // The number of consecutive heads that share their keys and values.
  std::int64_t group = 1;
  std::array<std::int64_t, tensor_count> row_strides{};
  std::array<std::int64_t, tensor_count> column_strides{};

  std::int64_t element_bytes = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t key_width = 0;
  std::int64_t value_width = 0;
  // As in ir/attention.h.
  bool causal = false;
  std::int64_t window = 0;
  bool packed = false;
  bool backward = false;
  // Each product takes a tile and a *chunk* of keys. Chunks start at multiples of their size, so
  // that skipping keys changes no sum.
  std::int64_t tile_queries = 0;
  std::int64_t chunk_keys = 0;

  // LoopKernels. See softmax_kernels.h.
  std::optional<KernelId> exponentiate, differentiate, rescale;
  // For products that have a column for each query, or for each element of a key or a value.
  MicrokernelPtr of_scores, of_keys, of_values;
  // Of left and right operands, from matrices with dense rows and from their transposes. Only
  // bf16 needs the second.
  std::optional<Packer> left, left_transposed, right, right_transposed;
  // Copies a mask that differs from query to query, to lie as the scores do.
  std::optional<Packer> of_mask;
};

}  // namespace gradatim::cpu

#pragma once

#include <gradatim/tensor.h>

#include <optional>
#include <span>

#include "data/sequence.h"

namespace gradatim::trainer {

struct Batching {
  std::int64_t rows = 1;
  std::int64_t length = 2;
  // Without one, rows come in the order of the data.
  std::optional<std::uint64_t> shuffle_seed;
  // Whether several examples share a row.
  bool pack = false;
  // Whether a batch of short rows may be padded to less than `length`.
  bool trim = false;
};

// Short rows are padded on the right, and an epoch's last batch with whole rows, so that a few
// programs serve every step.
struct Batch {
  // Both i64[rows, length]. The labels are not shifted, and are -100 where nothing is learned.
  Tensor tokens, labels;
  // Defined only for packed rows: i64[rows, length], from 0 in each document and in the padding.
  Tensor positions;
  // Without the padding.
  std::int64_t token_count = 0;
  // The labels that the loss counts, once it has shifted them.
  std::int64_t target_count = 0;
};

// The rows are no more and no longer than `batching` says.
Batch make_batch(std::span<const Row> rows, const Batching& batching);

// All padding. It is shaped like a real one, so it compiles to the same program.
inline Batch blank_batch(const Batching& batching) { return make_batch({}, batching); }

}  // namespace gradatim::trainer

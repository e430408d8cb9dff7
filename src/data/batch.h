#pragma once

#include <gradatim/tensor.h>

#include <optional>
#include <span>

#include "data/sequence.h"

namespace gradatim::data {

struct Batching {
  std::int64_t sequences = 1;
  std::int64_t length = 2;
  // Without a seed, sequences keep the order of the data.
  std::optional<std::uint64_t> shuffle_seed;
  // Whether several examples share a sequence.
  bool pack = false;
  // Whether a batch of short sequences may be padded to less than `length`.
  bool trim = false;
};

// Short sequences are padded on the right, and an epoch's last batch with whole sequences, so that
// a few programs serve every step.
struct Batch {
  // Both i64[sequences, length]. The labels are not shifted, and are -100 where nothing is learned.
  Tensor tokens, labels;
  // Defined only for packed sequences: i64[sequences, length], from 0 in each document and in the
  // padding.
  Tensor positions;
  // Without the padding.
  std::int64_t token_count = 0;
  // The labels that the loss counts, once it has shifted them.
  std::int64_t target_count = 0;
};

// `batching` bounds the number of sequences and their length.
Batch make_batch(std::span<const Sequence> sequences, const Batching& batching);

// A batch of padding only. It has the shape of a real batch, so it compiles to the same program.
inline Batch blank_batch(const Batching& batching) { return make_batch({}, batching); }

}  // namespace gradatim::data

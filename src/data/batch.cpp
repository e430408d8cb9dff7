#include "data/batch.h"

#include <gradatim/ops.h>

namespace gradatim::data {

Batch make_batch(std::span<const Sequence> sequences, const Batching& batching) {
  const std::int64_t size = batching.sequences * batching.length;
  // Padding is identified by position, never by token id, since any id may also be a target.
  std::vector<std::int64_t> tokens(size, 0);
  std::vector<std::int64_t> labels(size, CrossEntropyOptions().ignore_index);
  std::vector<std::int64_t> positions(size);
  Batch batch;
  const Sequence padding;
  for (std::int64_t r = 0; r < batching.sequences; ++r) {
    const Sequence& sequence = r < std::ssize(sequences) ? sequences[r] : padding;
    std::int64_t start = 0;
    for (std::int64_t i = 0; i < batching.length; ++i) {
      const std::int64_t at = r * batching.length + i;
      if (i < sequence.size()) {
        tokens[at] = sequence.tokens[i];
        if (sequence.roles[i] == Role::target) labels[at] = sequence.tokens[i];
        if (sequence.roles[i] == Role::start) start = i;
      } else {
        start = sequence.size();
      }
      positions[at] = i - start;
    }
    batch.token_count += sequence.size();
    batch.target_count += sequence.target_count();
  }
  const Shape shape{batching.sequences, batching.length};
  batch.tokens = tensor(tokens, shape);
  batch.labels = tensor(labels, shape);
  if (batching.pack) batch.positions = tensor(positions, shape);
  return batch;
}

}  // namespace gradatim::data

#include "data/batch.h"

#include <gradatim/ops.h>

namespace gradatim::trainer {

Batch make_batch(std::span<const Row> rows, const Batching& batching) {
  const std::int64_t size = batching.rows * batching.length;
  // Padding is told by its place, never by its id, which may be that of a token to learn.
  std::vector<std::int64_t> tokens(size, 0);
  std::vector<std::int64_t> labels(size, CrossEntropyOptions().ignore_index);
  std::vector<std::int64_t> positions(size);
  Batch batch;
  const Row padding;
  for (std::int64_t r = 0; r < batching.rows; ++r) {
    const Row& row = r < std::ssize(rows) ? rows[r] : padding;
    std::int64_t start = 0;
    for (std::int64_t i = 0; i < batching.length; ++i) {
      const std::int64_t at = r * batching.length + i;
      if (i < row.size()) {
        tokens[at] = row.tokens[i];
        if (row.roles[i] == Role::target) labels[at] = row.tokens[i];
        if (row.roles[i] == Role::start) start = i;
      } else {
        start = row.size();
      }
      positions[at] = i - start;
    }
    batch.token_count += row.size();
    batch.target_count += row.target_count();
  }
  const Shape shape{batching.rows, batching.length};
  batch.tokens = tensor(tokens, shape);
  batch.labels = tensor(labels, shape);
  if (batching.pack) batch.positions = tensor(positions, shape);
  return batch;
}

}  // namespace gradatim::trainer

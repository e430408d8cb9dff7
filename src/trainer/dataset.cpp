#include "trainer/dataset.h"

#include <gradatim/ops.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "base/shape.h"

namespace gradatim::trainer {

Dataset::Dataset(std::vector<hub::TokenId> tokens, const Batching& batching)
    : tokens_(std::move(tokens)), batching_(batching), order_(rows()) {}

std::int64_t Dataset::steps_per_epoch() const { return ceil_div(rows(), batching_.rows); }

void Dataset::order_rows(std::int64_t epoch) {
  ordered_epoch_ = epoch;
  std::iota(order_.begin(), order_.end(), 0);
  if (!batching_.shuffle_seed) return;
  const std::uint64_t seed = *batching_.shuffle_seed;
  std::seed_seq words{seed, seed >> 32, static_cast<std::uint64_t>(epoch)};
  std::mt19937_64 generator(words);
  // Not std::shuffle, whose order differs from one standard library to the next.
  for (std::size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[generator() % i]);
}

Batch Dataset::batch(std::int64_t step) {
  const std::int64_t epoch = step / steps_per_epoch();
  if (epoch != ordered_epoch_) order_rows(epoch);
  const std::int64_t first = step % steps_per_epoch() * batching_.rows;
  const std::int64_t count = std::min(batching_.rows, rows() - first);
  const std::int64_t length = batching_.length;

  std::vector<std::int64_t> tokens;
  for (const std::int64_t row : std::span(order_).subspan(first, count)) {
    const auto begin = tokens_.begin() + row * length;
    tokens.insert(tokens.end(), begin, begin + length);
  }
  std::vector<std::int64_t> labels = tokens;
  const Shape shape{batching_.rows, length};
  tokens.resize(numel(shape), 0);
  labels.resize(numel(shape), CrossEntropyOptions().ignore_index);
  return {tensor(tokens, shape), tensor(labels, shape), count * length};
}

}  // namespace gradatim::trainer

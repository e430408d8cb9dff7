#pragma once

#include <gradatim/tensor.h>

#include <optional>

#include "hub/tokenizer.h"

namespace gradatim::trainer {

struct Batch {
  // Both [rows, length]. An epoch's last batch is filled up with rows whose labels are ignored, so
  // that one program serves every step.
  Tensor tokens, labels;
  // Without that filling.
  std::int64_t token_count = 0;
};

struct Batching {
  std::int64_t rows = 1;
  std::int64_t length = 2;
  // Without one, rows come in the order of the text.
  std::optional<std::uint64_t> shuffle_seed;
};

// A text cut into consecutive rows. Tokens that are too few for a last row are left out.
class Dataset {
 public:
  // There are enough tokens for one row.
  Dataset(std::vector<hub::TokenId> tokens, const Batching& batching);

  std::int64_t rows() const { return std::ssize(tokens_) / batching_.length; }
  std::int64_t tokens_left_out() const { return std::ssize(tokens_) % batching_.length; }
  std::int64_t steps_per_epoch() const;
  // The memory that it holds.
  std::int64_t bytes() const {
    return static_cast<std::int64_t>(tokens_.size() * sizeof(tokens_[0]) +
                                     rows() * sizeof(order_[0]));
  }

  // The batch of a step, counted from 0 across epochs. It does not depend on earlier calls.
  Batch batch(std::int64_t step);

 private:
  void order_rows(std::int64_t epoch);

  std::vector<hub::TokenId> tokens_;
  Batching batching_;
  std::int64_t ordered_epoch_ = -1;
  std::vector<std::int64_t> order_;
};

}  // namespace gradatim::trainer

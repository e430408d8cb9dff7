#pragma once

#include <cstdint>
#include <optional>

namespace gradatim::trainer {

// Each figure is of that step alone, and need not be finite.
struct Metrics {
  // From 1. Those of step 0 give the evaluation before training, and nothing else.
  std::int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
  std::optional<double> eval_loss;
  bool skipped = false;
  std::optional<double> eval_token_accuracy;
};

}  // namespace gradatim::trainer

#include "trainer/report/history.h"

#include <algorithm>
#include <cmath>

namespace gradatim::trainer {
namespace {

// Steps compute in floats, and sums of those cannot overflow a double.
bool is_drawable(double value) { return std::abs(value) <= std::numeric_limits<float>::max(); }

}  // namespace

void Curve::Group::absorb(const Group& later) {
  last_step = later.last_step;
  count += later.count;
  sum += later.sum;
  low = std::min(low, later.low);
  if (later.high > high) highest_step = later.highest_step;
  high = std::max(high, later.high);
}

void Curve::add(std::int64_t step, double value) {
  static_assert(kMostPoints % 2 == 0);
  if (size_ == kMostPoints * group_size_) {
    for (std::size_t i = 0; i < kMostPoints / 2; ++i) {
      groups_[i] = groups_[2 * i];
      groups_[i].absorb(groups_[2 * i + 1]);
    }
    groups_.resize(kMostPoints / 2);
    group_size_ *= 2;
  }
  if (size_++ % group_size_ == 0) groups_.push_back({.first_step = step});
  groups_.back().absorb(is_drawable(value) ? Group{step, step, 1, value, value, value, step}
                                           : Group{step, step});
}

void History::add(const Metrics& metrics) {
  const std::int64_t step = last_step = metrics.step;
  if (metrics.eval_loss) {
    eval_loss_ends.add(*metrics.eval_loss);
    eval_loss.add(step, *metrics.eval_loss);
  }
  if (metrics.eval_token_accuracy) {
    eval_accuracy_ends.add(100 * *metrics.eval_token_accuracy);
    eval_accuracy.add(step, 100 * *metrics.eval_token_accuracy);
  }
  if (step == 0) return;
  ++steps;
  skipped += metrics.skipped ? 1 : 0;
  tokens += metrics.tokens;
  seconds += metrics.seconds;
  if (!metrics.skipped) loss_ends.add(metrics.loss);
  loss.add(step, metrics.loss);
  lr.add(step, metrics.lr);
  grad_norm.add(step, metrics.grad_norm);
  tokens_a_second.add(
      step, metrics.skipped ? NAN : static_cast<double>(metrics.tokens) / metrics.seconds);
  skips.add(step, metrics.skipped ? 1 : 0);
}

}  // namespace gradatim::trainer

// What the report needs of a run's metrics, in a size that does not grow with the run.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "trainer/report/metrics.h"

namespace gradatim::trainer {

inline constexpr std::int64_t kMostPoints = 400;

// One figure over the steps, as at most kMostPoints groups of neighbours. When they are all full,
// they merge in pairs.
class Curve {
 public:
  struct Group {
    std::int64_t first_step = 0;
    std::int64_t last_step = 0;
    // The rest is of the values that can be drawn.
    std::int64_t count = 0;
    double sum = 0;
    double low = std::numeric_limits<double>::infinity();
    double high = -std::numeric_limits<double>::infinity();
    // The first that reached `high`.
    std::int64_t highest_step = 0;

    void absorb(const Group& later);
  };

  void add(std::int64_t step, double value);

  const std::vector<Group>& groups() const { return groups_; }
  // The values that were added, in all and to each full group.
  std::int64_t size() const { return size_; }
  std::int64_t group_size() const { return group_size_; }

 private:
  std::vector<Group> groups_;
  std::int64_t size_ = 0;
  std::int64_t group_size_ = 1;
};

// The first value of a figure, and the last once there are two.
struct Ends {
  std::optional<double> first, last;

  void add(double value) { (first ? last : first) = value; }
};

struct History {
  // In order of step.
  void add(const Metrics& metrics);

  std::int64_t last_step = 0;
  std::int64_t steps = 0;
  std::int64_t skipped = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
  // Accuracies are in percent.
  Ends loss_ends, eval_loss_ends, eval_accuracy_ends;
  Curve loss, eval_loss, eval_accuracy, lr, grad_norm, tokens_a_second;
  // 1 for a skipped step, and 0 for another.
  Curve skips;
};

}  // namespace gradatim::trainer

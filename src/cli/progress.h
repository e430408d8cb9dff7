#pragma once

#include <cstdint>
#include <string_view>

#include "hub/progress_bar.h"
#include "trainer/report/metrics.h"

namespace gradatim::cli {

// A run's progress, on stderr.
class Progress {
 public:
  explicit Progress(bool is_shown) : is_shown_(is_shown) {}

  void start(std::int64_t steps_done, std::int64_t steps);
  void update(const trainer::Metrics& metrics);
  void note(std::string_view text);
  // Ends the bar's line, so that what comes next starts on its own.
  void end_line() { bar_.end_line(); }

 private:
  bool is_shown_;
  hub::ProgressBar bar_{std::chrono::seconds(1)};
  std::int64_t first_ = 1;
  std::int64_t steps_ = 0;
  double seconds_ = 0;
  std::int64_t tokens_ = 0;
};

}  // namespace gradatim::cli

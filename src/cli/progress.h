#pragma once

#include <cstdint>
#include <string_view>

#include "trainer/report/metrics.h"

namespace gradatim::cli {

// A run's progress, on stderr: a bar that is redrawn on a terminal, and plain lines elsewhere.
class Progress {
 public:
  explicit Progress(bool is_shown);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { end_line(); }

  void start(std::int64_t steps_done, std::int64_t steps);
  void update(const trainer::Metrics& metrics);
  void note(std::string_view text);
  // Ends the bar's line, so that what comes next starts on its own.
  void end_line();

 private:
  bool is_shown_;
  bool terminal_;
  std::int64_t first_ = 1;
  std::int64_t steps_ = 0;
  bool line_open_ = false;
  double seconds_ = 0;
  double shown_at_ = 0;
  std::int64_t tokens_ = 0;
};

}  // namespace gradatim::cli

#pragma once

#include <cstdint>

#include "trainer/run_folder.h"

namespace gradatim::cli {

// A run's progress, on stderr: a bar that is redrawn on a terminal, and plain lines elsewhere.
class Progress {
 public:
  explicit Progress(std::int64_t steps);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Ends the bar's line, so that what comes next starts on its own.
  ~Progress();

  void update(const trainer::Metrics& metrics);

 private:
  std::int64_t steps_;
  bool terminal_;
  bool line_open_ = false;
  double seconds_ = 0;
  double shown_at_ = 0;
  std::int64_t tokens_ = 0;
};

}  // namespace gradatim::cli

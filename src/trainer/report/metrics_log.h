// metrics.jsonl: a line for each step.
#pragma once

#include <filesystem>
#include <fstream>

#include "trainer/report/history.h"

namespace gradatim::trainer {

// Its memory does not grow with the number of steps.
class MetricsLog {
 public:
  // Goes on after this step: whatever the file says of later ones is dropped, as is a last line
  // that was cut short.
  MetricsLog(std::filesystem::path path, std::int64_t steps_done);

  // Each line is flushed, for whoever follows the run.
  void add(const Metrics& metrics);
  // Returns once the lines are on the disk.
  void sync() const;
  const History& history() const { return history_; }

 private:
  void append(const Metrics& metrics, std::ostream& out);

  std::filesystem::path path_;
  History history_;
  // Those of step 0, until step 1 is written.
  Metrics initial_;
  std::ofstream file_;
};

}  // namespace gradatim::trainer

// metrics.jsonl: a line for each step.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

namespace gradatim::trainer {

// Each figure is of that step alone, and need not be finite.
struct Metrics {
  // From 1. Those of step 0 give the evaluation loss before training, and nothing else.
  std::int64_t step = 0;
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
  std::optional<double> eval_loss;
  bool skipped = false;
};

// Nothing if there is no such file. A last line that was cut short is left out.
std::vector<Metrics> read_metrics(const std::filesystem::path& path);

class MetricsLog {
 public:
  // Goes on after this step: whatever the file says of later ones is dropped.
  MetricsLog(std::filesystem::path path, std::int64_t steps_done);

  // Each line is flushed, for whoever follows the run.
  void add(const Metrics& metrics);
  // Returns once the lines are on the disk.
  void sync() const;
  const std::vector<Metrics>& lines() const { return lines_; }

 private:
  std::filesystem::path path_;
  std::vector<Metrics> lines_;
  std::ofstream file_;
};

}  // namespace gradatim::trainer

// report.html: one page on a run, which needs no script and no other file.
#pragma once

#include <gradatim/compile.h>

#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace gradatim::trainer {

struct RunSummary {
  // A line of metrics.jsonl. Its figures need not be finite.
  struct Line {
    // From 1. A line for step 0 gives the evaluation loss before training, and nothing else.
    std::int64_t step = 0;
    double loss = 0;
    double grad_norm = 0;
    double lr = 0;
    std::int64_t tokens = 0;
    double seconds = 0;
    std::optional<double> eval_loss;
    bool skipped = false;
  };

  std::string title;
  // In order of step.
  std::vector<Line> lines;
  Report report;
  std::optional<Profile> profile;
  std::vector<std::pair<std::string, std::string>> config;
};

// The file appears whole or not at all. Its size does not grow with the number of steps.
void write_report(const std::filesystem::path& path, const RunSummary& run);

}  // namespace gradatim::trainer

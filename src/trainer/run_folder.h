#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>

namespace gradatim::trainer {

// One line of metrics.jsonl. Each figure is of that step alone.
struct Metrics {
  std::int64_t step = 0;  // From 1.
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
};

// The folder that a run writes to.
class RunFolder {
 public:
  // Makes the folder. One that already holds the `product` is an Error: no run replaces weights.
  explicit RunFolder(std::filesystem::path path, std::string product = "model");
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  // Takes a new folder away again if nothing was written to it.
  ~RunFolder();

  std::filesystem::path product_path() const { return path_ / product_; }
  std::filesystem::path metrics_path() const { return path_ / "metrics.jsonl"; }
  std::filesystem::path trace_path() const { return path_ / "trace.json"; }

  // The first call starts the file afresh. Each line is flushed, for whoever follows the run.
  void log(const Metrics& metrics);

 private:
  std::filesystem::path path_;
  std::string product_;
  bool is_new_ = false;
  std::ofstream metrics_;
};

}  // namespace gradatim::trainer

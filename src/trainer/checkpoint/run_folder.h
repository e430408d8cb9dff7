#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/os.h"

namespace gradatim::trainer {

// Makes a folder for output, and takes a new one away again if nothing was written to it.
class OutputFolder {
 public:
  explicit OutputFolder(std::filesystem::path path);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  bool is_new() const { return is_new_; }

 private:
  std::filesystem::path path_;
  bool is_new_ = false;
};

// No command replaces weights.
void refuse_to_replace(const std::filesystem::path& path);

// The checkpoint at `path`, or the latest of the run there.
std::filesystem::path find_checkpoint(const std::filesystem::path& path);

// The folder of a run, and what lies where in it.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path model() const { return path_ / "model"; }
  std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  std::filesystem::path report() const { return path_ / "report.html"; }
  std::filesystem::path trace() const { return path_ / "trace.json"; }
  std::filesystem::path final_state() const { return path_ / "trainer.json"; }
  std::filesystem::path checkpoint(std::int64_t step) const;
  // The steps that have one, the latest last.
  std::vector<std::int64_t> checkpoints() const;

  // Makes the folder, keeps every other run out of it, and clears away what a killed one left
  // half-written. Unless this run `resumes`, a model or a checkpoint there is an Error.
  void claim(bool resumes);
  // The rest is for the process that has claimed it.
  void keep_latest_checkpoints(std::int64_t count) const;
  // Makes room for a later model than that of this step. Returns where that one went.
  std::filesystem::path set_model_aside(std::int64_t step) const;

 private:
  std::filesystem::path lock_path() const { return path_ / ".lock"; }

  std::filesystem::path path_;
  std::optional<OutputFolder> made_;
  std::optional<os::FileLock> lock_;
};

}  // namespace gradatim::trainer

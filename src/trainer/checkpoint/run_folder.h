#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/os.h"

namespace gradatim::trainer {

// Creates an output folder, and removes it again if it was new and stayed empty.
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

// Nothing if there is no such folder.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);
// Renames, or fails with both names.
void move_to(const std::filesystem::path& from, const std::filesystem::path& to);
// Removes a folder of a run, if it exists. One that is partly removed never has its name.
void discard_folder(const std::filesystem::path& folder);

// The checkpoint at `path`, or the latest of the run there.
std::filesystem::path find_checkpoint(const std::filesystem::path& path);

// A run's output folder, and the paths in it.
class RunFolder {
 public:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path model() const { return path_ / "model"; }
  std::filesystem::path best() const { return path_ / "best"; }
  std::filesystem::path best_record() const { return best() / "evaluation.json"; }
  std::filesystem::path tensorboard() const { return path_ / "tensorboard"; }
  std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  std::filesystem::path report() const { return path_ / "report.html"; }
  std::filesystem::path trace() const { return path_ / "trace.json"; }
  std::filesystem::path final_state() const { return path_ / "trainer.json"; }
  std::filesystem::path checkpoint(std::int64_t step) const;
  // The steps that have one, the latest last.
  std::vector<std::int64_t> checkpoints() const;

  // Creates and locks the folder, and removes what a killed run left half-written. Unless this run
  // `resumes`, an existing model, best model or checkpoint is an Error.
  void claim(bool resumes);
  // These two need `claim` first.
  void keep_latest_checkpoints(std::int64_t count) const;
  // Renames the model saved at `step`, so that a longer run can save its own. Returns the new path.
  std::filesystem::path set_model_aside(std::int64_t step) const;

 private:
  std::filesystem::path lock_path() const { return path_ / ".lock"; }

  std::filesystem::path path_;
  std::optional<OutputFolder> made_;
  std::optional<os::FileLock> lock_;
};

}  // namespace gradatim::trainer

#include "trainer/checkpoint/run_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "base/files.h"

namespace gradatim::trainer {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCheckpoints = "checkpoints";

void remove_matches(const fs::path& folder, const char* pattern) {
  const std::regex expression(pattern);
  for (const fs::path& entry : entries_of(folder)) {
    std::error_code tried_again_later;
    if (std::regex_match(entry.filename().string(), expression))
      fs::remove_all(entry, tried_again_later);
  }
}

}  // namespace

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code no_folder;
  return {fs::directory_iterator(folder, no_folder), {}};
}

void move_to(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail("cannot move {} to {}: {}", from.string(), to.string(), error.message());
}

void discard_folder(const fs::path& folder) {
  if (!exists(folder)) return;
  const fs::path doomed = folder.string() + ".partial";
  move_to(folder, doomed);
  std::error_code tried_again_later;
  fs::remove_all(doomed, tried_again_later);
}

OutputFolder::OutputFolder(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  is_new_ = fs::create_directories(path_, error);
  if (error) {
    fail("cannot make the folder {}: {}; set output to another", path_.string(), error.message());
  }
}

OutputFolder::~OutputFolder() {
  std::error_code not_empty;
  if (is_new_) fs::remove(path_, not_empty);
}

fs::path find_checkpoint(const fs::path& path) {
  if (!is_directory(path)) fail("{} is no folder; name a checkpoint, or a run", path.string());
  const RunFolder run(path);
  if (const std::vector<std::int64_t> steps = run.checkpoints(); !steps.empty())
    return run.checkpoint(steps.back());
  if (exists(run.metrics())) fail("the run in {} has saved no checkpoint", path.string());
  return path;
}

RunFolder::~RunFolder() {
  // The lock file is removed only with the whole folder. A run that had already opened it would
  // otherwise lock a file that later runs cannot see.
  std::error_code ignored;
  if (lock_ && made_ && made_->is_new() && entries_of(path_).size() == 1)
    fs::remove(lock_path(), ignored);
}

fs::path RunFolder::checkpoint(std::int64_t step) const {
  return path_ / kCheckpoints / fmt::format("step-{}", step);
}

std::vector<std::int64_t> RunFolder::checkpoints() const {
  const std::regex expression("step-([1-9][0-9]{0,17})");
  std::vector<std::int64_t> steps;
  for (const fs::path& entry : entries_of(path_ / kCheckpoints)) {
    const std::string name = entry.filename();
    if (std::smatch match; std::regex_match(name, match, expression))
      steps.push_back(std::stoll(match[1]));
  }
  std::ranges::sort(steps);
  return steps;
}

void RunFolder::claim(bool resumes) {
  made_.emplace(path_);
  lock_.emplace(lock_path(), [&] {
    fail("another run is using {}; wait for it, or set output to another folder{}", path_.string(),
         os::environment("OMPI_COMM_WORLD_SIZE")
             ? ". For ranks to train together, add model.sharding=data or model.sharding=zero3"
             : "");
  });
  if (!resumes || !exists(final_state())) refuse_to_replace(model());
  if (!resumes) {
    if (const std::vector<std::int64_t> steps = checkpoints(); !steps.empty()) {
      fail(
          "{} holds a run that was saved at step {}; add train.resume=true to go on with it, or "
          "set output to another folder",
          path_.string(), steps.back());
    }
    if (exists(best_record())) refuse_to_replace(best());
  }
  remove_matches(
      path_,
      R"((model|best\.next|metrics\.jsonl|report\.html|(trace|trainer)\.json)\.[0-9-]+\.tmp)");
  remove_matches(path_, R"(best(\.next)?\.partial)");
  remove_matches(path_ / kCheckpoints, R"(step-[0-9]+\.partial)");
}

void RunFolder::keep_latest_checkpoints(std::int64_t count) const {
  const std::vector<std::int64_t> steps = checkpoints();
  for (std::int64_t i = 0; i < std::ssize(steps) - count; ++i) discard_folder(checkpoint(steps[i]));
}

fs::path RunFolder::set_model_aside(std::int64_t step) const {
  fs::path aside = path_ / fmt::format("model-step-{}", step);
  refuse_to_replace(aside);
  move_to(model(), aside);
  return aside;
}

}  // namespace gradatim::trainer

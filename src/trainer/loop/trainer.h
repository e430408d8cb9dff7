#pragma once

#include <chrono>

#include "trainer/loop/run.h"
#include "trainer/report/html_report.h"
#include "trainer/report/metrics_log.h"

namespace gradatim::trainer {

// Fine-tuning: data and a model go in, and a folder comes out. All ranks make the same calls.
class Trainer {
 public:
  struct Outcome {
    // The model; or the checkpoint, if a signal stopped the run.
    std::filesystem::path saved;
    int signal = 0;
  };

  // Checks all the input, compiles and loads the weights.
  Trainer(const Settings& settings, Job job, Note note);

  // Whether the folder has the model that `train` would make.
  bool is_finished() const { return !run_->step; }
  std::int64_t steps_done() const { return run_->state.step; }
  std::int64_t steps() const { return run_->steps; }
  const RunFolder& folder() const { return folder_; }
  // The profile of a step, once `train` has returned.
  const std::optional<Profile>& profile() const { return profile_; }

  Outcome train(const std::function<void(const Metrics&)>& on_step);

 private:
  Metrics take_step();
  void count_skips(const Metrics& metrics);
  bool is_evaluation_due() const;
  double evaluate();
  void log(const Metrics& metrics);
  bool is_checkpoint_due() const;

  hub::ModelFiles trained_files();
  void save_checkpoint();
  RunSummary summary() const;
  void save_report(const RunSummary& summary);
  void save_model();

  Job job_;
  Note note_;
  RunFolder folder_;
  std::unique_ptr<Run> run_;
  // Resolved at the start, since the base's folder may be gone by the time that the run saves.
  std::string base_name_;
  // On the first rank.
  std::optional<MetricsLog> log_;
  std::chrono::steady_clock::time_point saved_at_;
  std::optional<Profile> profile_;
};

}  // namespace gradatim::trainer

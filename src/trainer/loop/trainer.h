#pragma once

#include <chrono>

#include "trainer/checkpoint/best_model.h"
#include "trainer/loop/run.h"
#include "trainer/loop/samples.h"
#include "trainer/report/event_log.h"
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
  Findings findings() const;
  // The profile of a step, once `train` has returned.
  const std::optional<Profile>& profile() const { return profile_; }

  Outcome train(const std::function<void(const Metrics&)>& on_step);

 private:
  void measure_before_training();
  Metrics take_step();
  void count_skips(const Metrics& metrics);
  bool is_evaluation_due() const;
  Evaluation evaluate(Metrics& metrics);
  void weigh(const Evaluation& evaluation);
  void sample(void (Samples::*answer)());
  void log(const Metrics& metrics);
  bool is_checkpoint_due() const;

  hub::ModelFiles trained_files();
  void save_checkpoint();
  RunSummary summary() const;
  void save_report(const RunSummary& summary);
  void save_weights(const hub::ModelFiles& files, const std::function<void()>& write) const;
  void save_model();
  void finish();

  Job job_;
  Note note_;
  RunFolder folder_;
  std::unique_ptr<Run> run_;
  // Resolved at the start, since the base's folder may be gone by the time that the run saves.
  std::string base_name_;
  // On the first rank.
  std::optional<MetricsLog> log_;
  std::optional<EventLog> events_;
  std::optional<BestModel> best_;
  std::optional<Samples> samples_;
  std::chrono::steady_clock::time_point saved_at_;
  std::optional<Profile> profile_;
};

}  // namespace gradatim::trainer

#pragma once

#include "data/dataset.h"
#include "trainer/checkpoint/run_folder.h"
#include "trainer/checkpoint/run_state.h"
#include "trainer/loop/run_data.h"
#include "trainer/loop/training_step.h"

namespace gradatim::trainer {

// Receives progress messages for the user.
using Note = std::function<void(const std::string&)>;

// Returns the settings, unless the device or the job cannot honour one of them.
Settings checked_settings(Settings settings, const Job& job);

// A run, ready for its next step. Making one reads and checks every input, the quickest first, then
// compiles, and loads the weights last.
class Run {
 public:
  Run(const Settings& given, const Job& job, const RunFolder& folder, const Note& note);

  // Whether it has taken all its steps, or run out of train.patience.
  bool is_over() const;
  bool keeps_best() const { return eval_data && settings.train.keep_best; }

  // The given settings, with the defaults resolved.
  Settings settings;
  // The card, with device=cuda.
  std::optional<DeviceInfo> gpu;
  // From the latest checkpoint, if the run resumes.
  RunState state;
  hub::ModelSource source;
  RunData files;
  Learner learner;
  data::Dataset data;
  std::optional<data::Dataset> eval_data;
  hub::Companions companions;
  // Where the run ends, unless it stops early.
  std::int64_t steps = 0;
  // Null if the run has already finished.
  std::unique_ptr<TrainingStep> step;

 private:
  void read_held_out_data(const Note& note);
  void inherit_settings(const Job& job, const Note& note);
  std::int64_t total_memory(const Job& job) const;
  void prepare(const Job& job, const Note& note);
  void describe_run(const Job& job);
  void load(const Job& job, const RunFolder& folder, const Note& note);
};

}  // namespace gradatim::trainer

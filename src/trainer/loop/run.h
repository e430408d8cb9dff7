#pragma once

#include "data/dataset.h"
#include "trainer/checkpoint/run_folder.h"
#include "trainer/checkpoint/run_state.h"
#include "trainer/loop/training_step.h"

namespace gradatim::trainer {

// Hears what the user should know along the way.
using Note = std::function<void(const std::string&)>;

// A run, ready for its next step. Making one reads and checks every input, the quickest first, then
// compiles, and loads the weights last.
class Run {
 public:
  Run(const Settings& given, const Job& job, const RunFolder& folder, const Note& note);

  // With the values that are used in place of those that were left open.
  Settings settings;
  // That of the latest checkpoint, if the run resumes.
  RunState state;
  hub::ModelSource source;
  Learner learner;
  Dataset data;
  std::optional<Dataset> eval_data;
  hub::Companions companions;
  // Where the run ends.
  std::int64_t steps = 0;
  // Null if the folder already has the model of that step.
  std::unique_ptr<TrainingStep> step;

 private:
  void prepare(const Job& job, const Note& note);
  void describe_run(const Job& job);
  void load(const Job& job, const RunFolder& folder, const Note& note);
};

Dataset read_dataset(const std::filesystem::path& path, const hub::ModelSource& source,
                     const Learner& learner, std::time_t now);

}  // namespace gradatim::trainer

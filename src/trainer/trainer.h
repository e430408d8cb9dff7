#pragma once

#include <functional>

#include "hub/pretrained.h"
#include "trainer/dataset.h"
#include "trainer/run_folder.h"
#include "trainer/training_step.h"

namespace gradatim::trainer {

// A fine-tuning run: a text and a model go in, and a folder comes out.
class Trainer {
 public:
  // Reads and checks every input, the quickest first, then compiles, and loads the weights last.
  // `note` hears what the user should know along the way.
  Trainer(const Settings& settings, const std::function<void(const std::string&)>& note);

  std::int64_t steps() const { return steps_; }
  // With `profile`, that of the last step, which `run` also saves.
  const Profile& profile() const { return profile_; }
  std::filesystem::path trace_path() const { return folder_.trace_path(); }

  // Trains and saves, and returns the model's folder. A loss or gradient that is not finite is an
  // Error, and saves no model.
  std::filesystem::path run(const std::function<void(const Metrics&)>& on_step);

 private:
  Settings settings_;
  RunFolder folder_;
  hub::ModelSource source_;
  TrainingStep step_;
  Dataset dataset_;
  hub::Companions companions_;
  std::int64_t steps_;
  Profile profile_;
};

}  // namespace gradatim::trainer

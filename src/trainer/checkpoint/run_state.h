// trainer.json: what a checkpoint holds of a run beside its tensors, and how a finished run ended.
#pragma once

#include <ctime>
#include <map>

#include "data/dataset.h"
#include "hub/weights.h"
#include "trainer/checkpoint/evaluations.h"
#include "trainer/config/keys.h"

namespace gradatim::trainer {

inline constexpr const char* kRunStateFile = "trainer.json";

struct RunState {
  std::int64_t step = 0;
  data::Position position;
  // Skipped updates: the total, and the current streak.
  std::int64_t skipped = 0;
  std::int64_t skipped_in_a_row = 0;
  // The date that chat templates print, fixed so that a resumed run tokenizes alike.
  std::time_t started = std::time(nullptr);

  // Hashes of the tokenized sequences, and of config.json.
  std::string data_hash;
  std::string model_hash;
  // Of the weights that the run started from, unless they were random. In a file of version 1 it
  // is of a sample of them.
  std::string weights_hash;
  bool is_weights_hash_sampled = false;
  // What each rank ran with. A budget of 0 is none, and a GPU's run has 0 threads.
  std::int64_t ranks = 1;
  std::int64_t threads = 0;
  std::int64_t memory_budget = 0;
  // Every setting with the value that was used, and whatever else decides the bits of a result.
  KeyValues settings;

  Evaluations evaluations;
  // The report's sample answers from before training, by prompt.
  std::map<std::string, std::string> answers_before;
};

// The device and the precision that a run was saved with.
struct SavedChoices {
  DeviceChoice device;
  Precision precision = Precision::f32;
};
SavedChoices saved_choices(const RunState& state);

std::string to_json(const RunState& state);
RunState read_run_state(const std::filesystem::path& checkpoint);
RunState read_final_state(const std::filesystem::path& file);

// Notes the weights that were loaded, which are none if they are random. It is an Error if the run
// has taken steps on others.
void adopt_weights(RunState& state, const std::optional<hub::Fingerprint>& weights,
                   const std::string& model_name);

// For each setting that differs, a phrase such as "optimizer.lr was 0.01, and is now 0.1". It is an
// Error if the run cannot go on with the model and data of `now`.
std::vector<std::string> changes(const RunState& saved, const RunState& now);

}  // namespace gradatim::trainer

// The short commands. For all, results go to stdout and progress to stderr. Bad input is an Error;
// any other exception is a failure of the work itself.
#pragma once

#include "hub/model_source.h"
#include "trainer/config/settings.h"

namespace gradatim::cli {

// Exit statuses.
inline constexpr int kFailed = 1;
inline constexpr int kBadInput = 2;

void require_model(const trainer::Settings& settings);

// Prints one line if the device was left at its default, and this machine has a GPU.
void hint_at_unused_gpu(const trainer::Settings& settings);

// Gives data.length and data.eval the values that `train` would, if they depend on data.train.
trainer::Settings with_data_defaults(trainer::Settings settings, const hub::ModelSource& source);

void export_step(const trainer::Settings& settings);

// If `checkpoint` is a run's folder, its latest checkpoint is used.
void consolidate(const std::filesystem::path& checkpoint, const std::filesystem::path& folder);

void tokenize(const trainer::Settings& settings);

}  // namespace gradatim::cli

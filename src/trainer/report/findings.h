#pragma once

#include <filesystem>
#include <vector>

#include "trainer/checkpoint/evaluations.h"

namespace gradatim::trainer {

// What the held-out loss says of a run, for the terminal and the report alike.
struct Findings {
  // `kept` is of the model in `folder`, if the run keeps one.
  static Findings of(const Evaluations& evaluations, const std::optional<Evaluation>& kept,
                     const std::filesystem::path& folder);

  std::optional<Evaluation> best;
  // The folder of the best model, if it was kept and the latest is worse.
  std::optional<std::filesystem::path> better_model;
  // Sentences with no full stop. A run that went well has none.
  std::vector<std::string> warnings;
};

}  // namespace gradatim::trainer

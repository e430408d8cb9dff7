// The commands. Results go to stdout and progress to stderr. Bad input is an Error; any other
// exception is a failure of the work itself.
#pragma once

#include "trainer/settings.h"

namespace gradatim::cli {

void require_model(const trainer::Settings& settings);

void train(const trainer::Settings& settings);

struct ExplainOptions {
  bool json = false;
  // If set, the stage of the IR to print in place of the report.
  std::string ir_stage;
};

void explain(const trainer::Settings& settings, const ExplainOptions& options);

void export_step(const trainer::Settings& settings);

void tokenize(const trainer::Settings& settings);

}  // namespace gradatim::cli

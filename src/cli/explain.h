#pragma once

#include "trainer/config/settings.h"

namespace gradatim::cli {

struct ExplainOptions {
  bool json = false;
  // If set, the stage of the IR to print in place of the report.
  std::string ir_stage;
};

void explain(trainer::Settings settings, const ExplainOptions& options);

}  // namespace gradatim::cli

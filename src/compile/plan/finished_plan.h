// All that planning leaves behind, as plain data.
#pragma once

#include "compile/plan/planner.h"
#include "passes/sharding/traffic.h"

namespace gradatim::detail {

struct FinishedPlan {
  // Plans the graph and lowers it. Throws a BudgetError as `make_plan` does.
  static FinishedPlan of(const ir::Graph& recorded, const ProgramOptions& options,
                         const backends::Backend& backend);

  Choice choice;
  backends::Commands commands;

  // As in `Report`.
  std::vector<Activation> saved;
  std::vector<Activation> recomputed;
  std::int64_t input_bytes = 0;
  double predicted_seconds = 0;

  // With several ranks. The hash is that of the scheduled graph, which decides every exchange.
  passes::Traffic traffic;
  Hash scheduled_hash;
};

}  // namespace gradatim::detail

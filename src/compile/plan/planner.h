// Choosing the fastest plan that fits a memory budget.
#pragma once

#include <gradatim/compile.h>

#include "backends/backend.h"
#include "compile/plan/program_options.h"
#include "passes/by_layers.h"
#include "passes/pipeline.h"

namespace gradatim::detail {

// All that a plan adds to a recorded graph.
struct Choice {
  passes::Strategy strategy;
  passes::Saved saved;
  // How early exchanges start: see passes/sharding/exchanges.h.
  double prefetch = 0;
  // If any calls are shared, the plan was made by layers, and the rest is unused.
  passes::SharedCalls shared;
};

struct Plan {
  Choice choice;
  ir::Graph scheduled;
  ir::Graph fused;
};

std::unique_ptr<backends::Backend> backend_of(const ProgramOptions& options);

backends::Commands commands_of(const backends::Backend& backend, const ir::Graph& fused,
                               const ProgramOptions& options);

// Throws a BudgetError if the options have a budget that no plan fits.
Plan make_plan(const ir::Graph& recorded, const ProgramOptions& options);

// The plan of an earlier choice, made again.
Plan make_plan(const ir::Graph& recorded, const ProgramOptions& options, const Choice& choice);

// Some of the plans that budgets choose among, from the fastest to the smallest.
std::vector<Tradeoff> tradeoffs_of(const ir::Graph& recorded, const ProgramOptions& options);

double predict_seconds(const Plan& plan, const ProgramOptions& options);

std::int64_t total_bytes(const ir::Graph& graph, const std::vector<ir::Value>& values);
// With the idle state.
std::int64_t input_bytes(const ir::Graph& graph, const ProgramOptions& options);

}  // namespace gradatim::detail

#include "compile/plan/to_stablehlo.h"

#include "base/float_mode.h"
#include "compile/plan/planner.h"
#include "export/stablehlo.h"
#include "passes/composites/precision.h"
#include "passes/core/rewriter.h"
#include "passes/memory/barriers.h"
#include "passes/simplify/dead_code.h"
#include "passes/simplify/inline.h"

namespace gradatim::detail {
namespace {

ir::Graph unplanned(const ir::Graph& recorded, DType precision) {
  ir::Graph graph = passes::inline_calls(recorded);
  if (precision == DType::bf16) {
    graph = passes::everywhere(passes::round_activations, graph);
    graph = passes::everywhere(passes::round_operands, graph);
  }
  return passes::remove_dead_code(graph);
}

}  // namespace

std::string to_stablehlo(const ir::Graph& recorded, const ProgramOptions& options) {
  const stablehlo::StepGraph only{.graph = &recorded};
  return to_stablehlo({&only, 1}, 0, options);
}

std::string to_stablehlo(std::span<const stablehlo::StepGraph> step, std::size_t graph,
                         const ProgramOptions& options) {
  const ir::Graph& recorded = *step[graph].graph;
  const DefaultFloatMode float_mode;
  // XLA is given the whole batch, whatever ranks would run it here.
  const ProgramOptions whole{.threads = options.threads,
                             .check_nan = options.check_nan,
                             .memory_budget = options.memory_budget,
                             .idle_bytes = options.idle_bytes,
                             .keeps_marks = true,
                             .precision = options.precision};
  return stablehlo::print(options.memory_budget > 0
                              ? passes::guard_recomputation(make_plan(recorded, whole).scheduled)
                              : unplanned(recorded, options.precision),
                          step[graph].inputs, stablehlo::mark_inputs(step, graph));
}

}  // namespace gradatim::detail

#include "compile/plan/finished_plan.h"

#include "base/stopwatch.h"
#include "compile/plan/activations.h"

namespace gradatim::detail {

FinishedPlan FinishedPlan::of(const ir::Graph& recorded, const ProgramOptions& options,
                              const backends::Backend& backend) {
  Plan plan = make_plan(recorded, options);
  FinishedPlan finished{.commands = commands_of(backend, plan.fused, options)};

  const Stage stage("report");
  Activations activations = list_activations(plan.scheduled);
  finished.saved = std::move(activations.saved);
  finished.recomputed = std::move(activations.recomputed);
  finished.input_bytes = detail::input_bytes(plan.scheduled, options);
  finished.predicted_seconds = predict_seconds(plan, options);
  if (options.communicator) {
    finished.traffic = passes::traffic_of(plan.scheduled);
    finished.scheduled_hash = structural_hash(plan.scheduled);
  }
  finished.choice = std::move(plan.choice);
  return finished;
}

}  // namespace gradatim::detail

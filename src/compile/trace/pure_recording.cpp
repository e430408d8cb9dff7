#include "compile/trace/pure_recording.h"

#include <algorithm>

#include "compile/trace/stand_ins.h"
#include "ir/difference.h"

namespace gradatim::detail {

PureRecording::PureRecording(const std::string& name, Invocation& invocation,
                             const Leaves& arguments) {
  const ir::Origin call = context().origin;
  Region region(name);
  std::vector<Tensor> inputs;
  for (const Tensor* place : arguments.places()) inputs.push_back(region.add_argument(*place));
  for (const Tensor& x : arguments.shared()) inputs.push_back(region.add_shared(x));
  const bool left_alone = call_with_stand_ins(invocation, arguments, inputs);

  Leaves returned("returned by a pure function or module", /*keyed=*/true);
  invocation.walk_result(returned);
  if (!returned.shared().empty() || !invocation.copy_result().has_value()) {
    region.refuse("must return its tensors by value, in a type that can be copied");
  }
  result_signature = returned.signature();
  std::vector<Tensor> outputs;
  for (const Tensor* place : returned.places()) outputs.push_back(region.admit(*place));
  for (const Tensor& effect : region.effects()) {
    Observation observation = Observation::of(effect);
    outputs.push_back(std::move(observation.value));
    observation.origin = relative_to(call, observation.origin);
    observations.push_back(std::move(observation));
  }

  std::vector<const Tensor*> known(returned.places().begin(), returned.places().end());
  for (const Tensor& x : inputs) known.push_back(&x);
  for (const Tensor& x : outputs) known.push_back(&x);
  region.check_escapes(std::move(known));
  if (!left_alone) region.refuse("changes an argument or a field; return the new value instead");

  draws = region.draws();
  if (draws > 0) inputs.push_back(region.key());
  body = std::make_shared<const PureBody>(std::move(inputs), std::move(outputs), call);
  result = invocation.copy_result();
}

std::optional<std::string> PureRecording::difference(const PureRecording& again) const {
  const ir::Body& graph = *again.body->graph;
  if (body->graph->hash != graph.hash) {
    return ir::first_difference(body->graph->graph, graph.graph, again.body->origin);
  }
  for (std::size_t i = 0; i < body->inputs.size(); ++i) {
    if (!have_equal_data(body->inputs[i], again.body->inputs[i])) {
      return "the tensor made " + describe(node_of(again.body->inputs[i]).origin) + " differs";
    }
  }
  if (body->gradient_flow != again.body->gradient_flow) return "other ops pass gradients on";
  if (!std::ranges::equal(observations, again.observations, {}, &Observation::text,
                          &Observation::text)) {
    return "a check or a print has another text";
  }
  if (draws != again.draws) return "it draws random numbers another number of times";
  if (result_signature != again.result_signature) return "its result has other numbers or parts";
  return std::nullopt;
}

}  // namespace gradatim::detail

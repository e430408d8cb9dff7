#include "compile/trace/step_graph.h"

namespace gradatim::detail {

std::vector<Tensor> StepGraph::inputs_for(std::span<const Tensor> arguments) const {
  std::vector<Tensor> inputs;
  inputs.reserve(sources.size());
  for (const Source& source : sources) {
    if (const auto* slot = std::get_if<std::shared_ptr<Slot>>(&source)) {
      inputs.push_back((*slot)->current);
    } else if (const auto* argument = std::get_if<Argument>(&source)) {
      inputs.push_back(arguments[argument->position]);
    } else {
      inputs.push_back(std::get<Tensor>(source));
    }
  }
  return inputs;
}

}  // namespace gradatim::detail

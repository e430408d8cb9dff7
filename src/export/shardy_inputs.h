// How the inputs of a step's graphs are split over devices.
#pragma once

#include <gradatim/signature.h>

#include <span>

#include "ir/graph.h"
#include "ir/marking.h"

namespace gradatim::stablehlo {

// One of the graphs that share a step's state. With no `inputs`, it shares none.
struct StepGraph {
  const ir::Graph* graph;
  std::span<const TensorSpec> inputs;
};

// A marking for each input of one graph, or none at all if the step is for one device.
//
// An input takes the nearest mark that it is joined to, element by element: through pointwise ops,
// stores, bodies and the rows of scans, in any graph of the step. With none it is replicated on
// every device. Shardy would find much the same within one module, but state needs the same
// sharding in all of them, and the graph that fills an accumulator does not show which parameter it
// is for.
std::vector<ir::Marking> mark_inputs(std::span<const StepGraph> step, std::size_t graph);

}  // namespace gradatim::stablehlo

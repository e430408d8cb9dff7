#pragma once

#include <gradatim/compile.h>

#include "ir/graph.h"

namespace gradatim::detail {

struct Activations {
  std::vector<Activation> saved;
  std::vector<Activation> recomputed;
};

// What the later phases of a scheduled graph read of its forward pass.
Activations list_activations(const ir::Graph& graph);

}  // namespace gradatim::detail

// Where gradients can flow in the recorded graph.
#pragma once

#include "tensor/ancestry.h"

namespace gradatim::detail {

// Whether a gradient goes on from the results of `node` to its floating-point inputs.
bool passes_gradient(const Node& node);

// The nodes that a gradient of `outputs` can reach, going no further back than `oldest`.
Ancestry gradient_reach(const std::vector<Tensor>& outputs, Id oldest);

// The ids of all the values and state slots that a gradient of `outputs` can reach.
std::vector<Id> ids_reached(const std::vector<Tensor>& outputs);

// What the results of a compiled step were computed from. They keep no history, so a gradient stops
// at them; this tells whether stopping there would lose part of it.
struct Provenance {
  // Ids of values and of state slots, ascending.
  std::vector<Id> sources;
  // Sources older than this are dropped, so the list stays bounded over a chain of steps.
  Id horizon = 0;

  bool may_include(Id id) const { return id < horizon || std::ranges::binary_search(sources, id); }
};

// For the results of a step whose recording began at `first_node`.
std::shared_ptr<const Provenance> provenance_of(const std::vector<Tensor>& results, Id first_node);

}  // namespace gradatim::detail

// Where gradients can flow in the recorded graph.
#pragma once

#include <unordered_set>

#include "tensor/ancestry.h"

namespace gradatim::detail {

// Whether it is the call of a pure or a checkpointed function.
inline bool is_call(const Node& node) { return node.pure_body && node.kind != ir::OpKind::scan; }

// Whether a gradient goes on from the results of `node` to its floating-point inputs.
bool passes_gradient(const Node& node);

// The nodes that a gradient of `outputs` can reach, going no further back than `oldest`.
Ancestry gradient_reach(const std::vector<Tensor>& outputs, Id oldest);

// The ids of all the values and state slots that a gradient of `outputs` can reach.
std::vector<Id> ids_reached(const std::vector<Tensor>& outputs);

enum class NoGradOps : std::uint8_t { skip, follow };

// The ids of the values and state slots that `outputs` were computed from, even by ops that have no
// derivative, but not across an assignment.
std::unordered_set<Id> sources_of(std::vector<Tensor> outputs, NoGradOps no_grad_ops);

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

// Finding the calls of a recorded graph that are alike.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace gradatim::passes {

// A call, and the call of its gradient if it has one.
struct Layer {
  const ir::Op* forward = nullptr;
  const ir::Op* backward = nullptr;

  // The one call or the two.
  SmallVector<const ir::Op*, 2> calls() const;
  // The distinct operands of the call, and then those that only its gradient has.
  std::vector<ir::Value> operands() const;
};

// Layers that differ only in their operands. They point into the graph that they were found in.
struct Stack {
  std::vector<Layer> layers;
  // Whether anything reads each result of the call, and then each of its gradient.
  std::vector<bool> is_used;

  // The results of one of its calls that are used.
  std::vector<ir::Value> used_results(const Layer& layer, const ir::Op& call) const;
};

// Those of at least `least` layers. It leaves out a stack whose layers mostly trade tensors with
// pointwise ops outside them, which would have fused with theirs.
std::vector<Stack> find_stacks(const ir::Graph& recorded, std::size_t least);

// One layer of the stack, from its operands to the results that are used. The origins of its calls
// keep only their phases.
ir::Graph one_layer(const ir::Graph& recorded, const Stack& stack);

// Likewise two, joined as those in the middle of the stack are: the second reads the results of the
// first, its gradient gives the first its cotangents, and they share what the whole stack shares.
ir::Graph two_layers(const ir::Graph& recorded, const Stack& stack);

}  // namespace gradatim::passes

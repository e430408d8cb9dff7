// A forward and a backward graph, for a caller who gives the cotangents only later.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

struct Partition {
  // From the arguments, to the results and then the saved values. It has all the effects.
  ir::Graph forward;
  // From the `kept` arguments, the saved values and the cotangents, to the gradients.
  ir::Graph backward;
  std::vector<std::size_t> kept;
};

// `joint` is optimized, and stores nothing. It takes `arguments` arguments and then cotangents, and
// gives `results` results and then gradients. What is saved is the minimum cut.
[[nodiscard]] Partition partition(const ir::Graph& joint, std::size_t arguments,
                                  std::size_t results);

}  // namespace gradatim::passes

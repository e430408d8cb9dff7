#pragma once

#include "ir/graph.h"

namespace gradatim::ir {

// Throws an Error that shows the offending op unless the graph is well formed. Beyond the shape
// rules, which Graph::add applies: outputs exist, stores write distinct inputs, bodies hold no
// store, and no op has an attribute that it does not use.
void verify(const Graph& graph);

}  // namespace gradatim::ir

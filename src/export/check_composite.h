#pragma once

#include "ir/graph.h"

namespace gradatim::gstep {

// A composite's kernel trusts its attributes, and never looks at its body. So this records the op
// again through its public function, and throws unless the attributes, operands and results are the
// same. Composites that have no kernel always pass.
void check_composite(const ir::Graph& graph, const ir::Op& op);

}  // namespace gradatim::gstep

#pragma once

#include "ir/graph.h"

namespace gradatim::gstep {

// A tuned kernel goes by a composite's attributes, and never looks at its body. So this throws
// unless the op's own function records just such attributes, operands and results. Other composites
// pass.
void check_composite(const ir::Graph& graph, const ir::Op& op);

}  // namespace gradatim::gstep

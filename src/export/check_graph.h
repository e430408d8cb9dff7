// What a graph from a file must satisfy, beyond the verifier's rules, before the compiler sees it.
#pragma once

#include <gradatim/signature.h>

#include "ir/graph.h"

namespace gradatim::gstep {

// Throws unless recording could have made the graph. The compiler trusts the ops that only it
// makes, the settings of the composites that it has kernels for, and that sums of sizes do not
// overflow.
void check_recorded(const ir::Graph& graph);

// Throws unless the graph takes, returns and writes what the signature says.
void check_against(const ir::Graph& graph, const Signature& signature);

}  // namespace gradatim::gstep

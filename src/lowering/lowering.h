#pragma once

#include "lowering/placement.h"

namespace gradatim::codegen {

// Adds the tasks of a fused graph to a program.
void lower_graph(ProgramBuilder& program, const ir::Graph& graph, Ports ports);

}  // namespace gradatim::codegen

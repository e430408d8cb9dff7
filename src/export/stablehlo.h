// A graph as a StableHLO module, as docs/stablehlo.md describes it.
#pragma once

#include <gradatim/signature.h>

#include <span>

#include "ir/graph.h"

namespace gradatim::stablehlo {

// `@main` takes the graph's inputs, named by `specs` if there are any. It returns the outputs, then
// the new value of each input that is stored to, and last whether all checks and indices were good.
// The graph has been through `inline_calls`, and not yet through `form_kernels`.
std::string print(const ir::Graph& graph, std::span<const TensorSpec> specs = {});

}  // namespace gradatim::stablehlo

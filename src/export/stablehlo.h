// A graph as a StableHLO module, as docs/cpp/stablehlo.md describes it.
#pragma once

#include <gradatim/signature.h>

#include <span>

#include "ir/graph.h"
#include "ir/marking.h"

namespace gradatim::stablehlo {

// `@main` takes the graph's inputs, named by `specs` and split by `markings` if there are any. It
// returns the outputs, then the new value of each input that is stored to, and last whether
// every check and index was good.
// The graph has been through `inline_calls`, and not yet through `form_kernels`.
std::string print(const ir::Graph& graph, std::span<const TensorSpec> specs,
                  std::span<const ir::Marking> markings);

}  // namespace gradatim::stablehlo

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards each call has become the ops of its body, with their origins put within the call's.
// The forward ops that a call's gradient repeats are merged with those of the call itself.
[[nodiscard]] ir::Graph inline_calls(const ir::Graph& graph);

}  // namespace gradatim::passes

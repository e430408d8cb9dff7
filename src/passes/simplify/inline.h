#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards each call and checkpoint has become the ops of its body, in scans too, and no origin
// is relative any more. The forward ops that a call's gradient repeats are merged with those of the
// call itself.
[[nodiscard]] ir::Graph inline_calls(const ir::Graph& graph);

}  // namespace gradatim::passes

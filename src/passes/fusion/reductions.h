#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards each reduction has one axis, of an extent other than 1, as a kernel needs. A sum over
// several axes is rounded to its dtype after each.
[[nodiscard]] ir::Graph split_reductions(const ir::Graph& graph);

}  // namespace gradatim::passes

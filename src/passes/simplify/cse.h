#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Common subexpression elimination: of the ops with equal kind, operands, attributes and body, only
// the first stays, with its origin.
//
//   graph(%x: f32[8]) { %a = exp %x; %b = exp %x; %y = add %a, %b; return %y }
//
// becomes
//
//   graph(%x: f32[8]) { %a = exp %x; %y = add %a, %a; return %y }
[[nodiscard]] ir::Graph merge_common_ops(const ir::Graph& graph);

}  // namespace gradatim::passes

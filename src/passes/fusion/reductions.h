#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Gives each reduction one axis, of an extent other than 1, as a kernel needs. A sum over several
// axes is rounded to its dtype after each.
//
//   graph(%x: f32[4,8]) { %s = reduce_sum[axes=[0,1]] %x; return %s }
//
// becomes
//
//   graph(%x: f32[4,8]) { %r = reduce_sum[axes=[1]] %x; %s = reduce_sum[axes=[0]] %r; return %s }
[[nodiscard]] ir::Graph split_reductions(const ir::Graph& graph);

}  // namespace gradatim::passes

// Marks the scans that are to be one generated function each: those whose body is made of small
// kernels and products, which gain less from threads than their barriers cost.
//
//   %r = scan[length=512, ...] ... { %h = fusion ... }
//
// becomes
//
//   %r = scan[cached_bytes=1048576, length=512, native=1, ...] ... { %h = fusion ... }
//
// Every loop gets `cached_bytes`. lowering/lower_scan.h reads both attributes.
#pragma once

#include "ir/graph.h"

namespace gradatim::cpu {

[[nodiscard]] ir::Graph mark_native_loops(const ir::Graph& fused, int threads);

}  // namespace gradatim::cpu

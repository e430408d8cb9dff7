#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// The attribute of a call whose body has been through the passes: see layers/seal.h.
inline constexpr const char* kSealed = "sealed";
bool is_sealed(const ir::Op& op);

// Replaces each call that is not sealed, and each checkpoint, by the ops of its body, in scans too,
// and makes their origins absolute. The forward ops that a call's gradient repeats are merged with
// those of the call.
//
//   graph(%x: f32[8]) { %y = call(%a = %x) { %e = exp %a; yield %e }; return %y }
//
// becomes
//
//   graph(%x: f32[8]) { %y = exp %x; return %y }
[[nodiscard]] ir::Graph inline_calls(const ir::Graph& graph);

}  // namespace gradatim::passes

// How attention runs on a GPU: in cuDNN where every card can do it, and otherwise in chunks.
#pragma once

#include "ir/graph.h"

namespace gradatim::cuda {

// A chunk of queries has about so many scores at most.
inline constexpr std::int64_t kMaxChunkScores = std::int64_t{16} << 20;

// Replaces each `attention` and `attention_grad` by composites whose bodies are in
// attention_bodies.h. If it has the attribute `half`, they take their operands in that dtype. For
// cuDNN:
//
//   %o = attention[half=bf16] %q, %k, %v
//   %dq = attention_grad[half=bf16] %q, %k, %v, %g
//
// becomes, where %q16 is the value that %q was converted from,
//
//   %o16, %l = attention_forward %q16, %k16, %v16
//   %o = convert[dtype=f32] %o16
//   %g16 = convert[dtype=bf16] %g
//   %again, %l2 = attention_forward %q16, %k16, %v16
//   %dq16, %dk16, %dv16 = attention_backward %q16, %k16, %v16, %again, %l2, %g16
//   %dq = convert[dtype=f32] %dq16
//
// CSE then merges the two forward ops, unless a checkpoint's barrier parts them. All other
// attention becomes `attention_chunks` and `attention_chunks_grad`. The pass leaves dead ops.
[[nodiscard]] ir::Graph select_attention(const ir::Graph& graph,
                                         std::int64_t max_scores = kMaxChunkScores);

// Whether the op is one of those four composites.
bool is_selected_attention(const ir::Op& op);

// Replaces the last two by their bodies. It runs after scheduling: while they are whole, no pass
// can merge a chunk's scores with those of the gradient, save them, or hoist them from a loop.
[[nodiscard]] ir::Graph inline_attention_chunks(const ir::Graph& graph);

}  // namespace gradatim::cuda

// Attention and its gradient, shared among threads by runs of tiles.
#pragma once

#include "backends/cpu/runtime/attention_call.h"

namespace gradatim::cpu {

// Each part takes a run of tiles, head after head, so a few heads keep many threads busy. These are
// the numbers of their first tiles, and then the end. The runs cost about the same.
std::vector<std::int64_t> share_tiles(const AttentionCall& call, int threads);
// Whether any of those runs starts inside a key head.
bool has_spills(const AttentionCall& call, std::span<const std::int64_t> starts);

// A gradient's second task adds the spills in.
Tasks make_attention_tasks(const AttentionCall& call, const std::vector<std::int64_t>& starts);

}  // namespace gradatim::cpu

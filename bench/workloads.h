// The workloads of peers/workloads.py, measured as its `report` measures them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace gradatim::bench {

// A decoder with tied embeddings; a step is forward, backward and AdamW.
struct Llama {
  std::string_view name;
  std::int64_t layers, hidden, ffn, heads, kv_heads, vocab, batch, length;
};

std::span<const Llama> workloads();

struct Figures {
  double compile_seconds;
  // Includes compilation.
  double first_step_seconds;
  // The median of the steps after the second.
  double step_seconds;
  float last_loss;
};

// Runs `steps` + 2 steps.
Figures measure(const Llama& workload, int steps);

}  // namespace gradatim::bench

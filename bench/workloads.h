// The workloads of peers/workloads.py, measured as its `report` measures them.
#pragma once

#include <gradatim/compile.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "timing.h"

namespace gradatim::bench {

// A decoder with tied embeddings; a step is forward, backward and AdamW.
struct Llama {
  std::string_view name;
  std::int64_t layers, hidden, ffn, heads, kv_heads, vocab, batch, length;
};

std::span<const Llama> workloads();

struct Options {
  // Two more are run first.
  int steps = 5;
  std::int64_t memory_budget = 0;
};

struct Figures {
  Report report;
  // Includes compilation.
  double first_step_seconds;
  // The median of the steps after the second.
  double step_seconds;
  float last_loss;
};

// `run` calls the step, and returns its loss.
Figures time_steps(const auto& step, const Options& options, const auto& run) {
  float loss = 0;
  const std::vector<double> seconds = time_calls(options.steps + 2, [&] { loss = run(); });
  return {.report = step.report(),
          .first_step_seconds = seconds.front(),
          .step_seconds = median({seconds.begin() + 2, seconds.end()}),
          .last_loss = loss};
}

Figures measure(const Llama& workload, const Options& options);

}  // namespace gradatim::bench

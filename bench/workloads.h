// The workloads of peers/workloads.py, measured as its `report` measures them.
#pragma once

#include <gradatim/compile.h>

#include <array>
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
  DType precision = DType::f32;
  // Whether it takes that many steps for each line of standard input, and prints their mean.
  bool in_turns = false;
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
  const auto one = [&] { loss = run(); };
  const double first = time_calls(2, one).front();
  const std::vector<double> later =
      options.in_turns ? time_turns(options.steps, one) : time_calls(options.steps, one);
  return {.report = step.report(),
          .first_step_seconds = first,
          .step_seconds = later.empty() ? 0 : median(later),
          .last_loss = loss};
}

Figures measure(const Llama& workload, const Options& options);

// Prints how long it takes to record and compile the step, and then one of another length.
void report_compiling(const Llama& workload);

// Two layers with a tanh between them, a squared error, and AdamW.
struct Mlp {
  std::string_view name;
  std::int64_t width, batch;
};

inline constexpr std::array kMlps = {Mlp{"mlp", 32, 16}};

Figures measure(const Mlp& workload, const Options& options);

}  // namespace gradatim::bench

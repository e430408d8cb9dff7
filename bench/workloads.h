// The workloads of peers/workloads.py, measured as its `report` measures them.
#pragma once

#include <gradatim/compile.h>
#include <gradatim/state.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>

#include "timing.h"

namespace gradatim::bench {

// A decoder with tied embeddings; a step is forward, backward and AdamW.
struct Llama {
  std::string_view name;
  std::int64_t layers, hidden, ffn, heads, kv_heads, vocab, batch, length;
  // If not 0, only adapters of this rank are trained, on every linear layer of a bf16 model.
  std::int64_t lora_rank = 0;
};

std::span<const Llama> workloads();

struct Options {
  // Two more are run first.
  int steps = 5;
  std::int64_t memory_budget = 0;
  DType precision = DType::f32;
  Device device;
  // If not 0, it replaces the length of a Llama's sequences, or of a scan's inputs.
  std::int64_t length = 0;
  // Whether it takes that many steps for each line of standard input, and prints their mean.
  bool in_turns = false;
  // Whether it uses the kernel cache as it is, and not an empty one.
  bool keeps_cache = false;
  // If not 0, the step is compiled for so many threads, and never runs.
  int planned_threads = 0;
  // If not empty, the folder for `save_inputs`.
  std::filesystem::path inputs_folder;
};

// Writes the raw bytes of each tensor to a file named by its index, so that a peer can start from
// the same values. The weights come first, and then the data.
void save_inputs(const Options& options, const std::vector<Parameter*>& parameters,
                 const std::vector<Tensor>& rest);

struct Figures {
  Report report;
  // Includes compilation.
  double first_step_seconds;
  // The median of the steps after the second.
  double step_seconds;
  float first_loss;
  float last_loss;
  // Of a step that returns its gradients.
  std::vector<double> gradient_norms;
};

Figures plan_step(auto& step, const auto&... arguments) {
  step.prepare(arguments...);
  return {.report = step.report()};
}

// `run` calls the step, and returns its loss. Reading that waits for the device.
Figures time_steps(const auto& step, const Options& options, const auto& run) {
  float loss = 0;
  const auto one = [&] { loss = run(); };
  const double first = time_calls(1, one).front();
  const float first_loss = loss;
  one();
  const std::vector<double> later =
      options.in_turns ? time_turns(options.steps, one) : time_calls(options.steps, one);
  return {.report = step.report(),
          .first_step_seconds = first,
          .step_seconds = later.empty() ? 0 : median(later),
          .first_loss = first_loss,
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

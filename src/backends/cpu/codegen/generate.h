#pragma once

#include <map>

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/runtime/program.h"
#include "ir/graph.h"

namespace gradatim::codegen {

// What a profile says of a task.
struct TaskSummary {
  std::string name;
  ir::Origin origin;
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
};

// The memory that a program needs beside its inputs and outputs.
struct Footprint {
  std::int64_t arena_bytes = 0;
  std::int64_t scratch_bytes = 0;
  // What is in the arena when it is fullest, by the phase that made it.
  std::map<Phase, std::int64_t> live_bytes;
  // The same during each task in turn.
  std::map<Phase, std::vector<std::int64_t>> live_bytes_by_task;
};

struct Generated {
  runtime::Program program;
  Footprint footprint;
  std::vector<TaskSummary> tasks;
  // The tasks in order, with the place of every buffer, for people to read.
  std::string plan;
  int kernel_calls = 0;
  int matmul_calls = 0;
  int calls = 0;
  // Distinct kernels, and how many of them LLVM had to compile.
  int kernels = 0;
  int kernels_compiled = 0;
};

// The program for a graph that passes::form_kernels made, on the host. A graph that has ops
// between ranks needs their communicator.
Generated generate(const ir::Graph& graph, int threads,
                   const distributed::CommunicatorPtr& communicator = nullptr);

// That program's, found without compiling any kernel.
Footprint footprint_of(const ir::Graph& graph, int threads,
                       const distributed::CommunicatorPtr& communicator = nullptr);

// The kernels that such a program needs on any processor.
std::vector<KernelSource> kernel_sources(const ir::Graph& graph, const Target& target);

}  // namespace gradatim::codegen

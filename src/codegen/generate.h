#pragma once

#include "codegen/jit.h"
#include "ir/graph.h"
#include "runtime/program.h"

namespace gradatim::codegen {

// What a profile says of a task.
struct TaskSummary {
  std::string name;
  ir::Origin origin;
  std::int64_t flops = 0;
  std::int64_t bytes = 0;
};

struct Generated {
  runtime::Program program;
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

// The program for a graph that passes::form_kernels made, on the host.
Generated generate(const ir::Graph& graph, int threads);

// The kernels that such a program needs on any processor.
std::vector<KernelSource> kernel_sources(const ir::Graph& graph, const Target& target);

}  // namespace gradatim::codegen

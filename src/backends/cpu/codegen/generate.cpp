#include "backends/cpu/codegen/generate.h"

#include "lowering/lowering.h"

namespace gradatim::codegen {
namespace {

ProgramBuilder lowered(const ir::Graph& graph, const Target& target, int threads,
                       const distributed::CommunicatorPtr& communicator = nullptr) {
  ProgramBuilder program(target, threads, communicator);
  Ports ports;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    ports.inputs.push_back(program.input(i, graph.type(graph.inputs()[i])));
  }
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    ports.outputs.push_back(program.output(i, graph.type(graph.outputs()[i])));
  }
  lower_graph(program, graph, std::move(ports));
  return program;
}

}  // namespace

Generated generate(const ir::Graph& graph, int threads,
                   const distributed::CommunicatorPtr& communicator) {
  return lowered(graph, host_target(), threads, communicator).finish();
}

Footprint footprint_of(const ir::Graph& graph, int threads,
                       const distributed::CommunicatorPtr& communicator) {
  return lowered(graph, host_target(), threads, communicator).place_temporaries();
}

std::vector<KernelSource> kernel_sources(const ir::Graph& graph, const Target& target) {
  return lowered(graph, target, 1).kernels();
}

}  // namespace gradatim::codegen

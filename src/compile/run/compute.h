// Computing lazy tensors on demand.
#pragma once

#include "compile/plan/program_options.h"
#include "tensor/node.h"

namespace gradatim::detail {

// The data of each tensor, wherever that lies. Those that have none are computed together, by one
// program: on the GPU that holds some of what they need, or else on the CPU.
//
// A tensor keeps its history, for gradients, and from now on its data too, unless that came from
// borrowed memory, which may change. States that were assigned lazily get their data on the way and
// drop their history, so a training loop outside `compile` does not grow a chain. A sharded tensor
// is gathered, and stays sharded.
std::vector<StoragePtr> compute(const std::vector<Tensor>& xs, int threads);
StoragePtr compute(const Tensor& x, int threads);

// The same at a graph break: on the step's device, to which the state that it reads moves.
std::vector<StoragePtr> compute_at_break(const std::vector<Tensor>& xs, const ProgramOptions& step);

}  // namespace gradatim::detail

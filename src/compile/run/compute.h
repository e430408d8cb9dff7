// Computing lazy tensors on demand.
#pragma once

#include "tensor/trace.h"

namespace gradatim::detail {

// The data of each tensor. Those that have none are computed together, by one program.
//
// A tensor keeps its history, for gradients, and from now on its data too, unless that came from
// borrowed memory, which may change. States that were assigned lazily get their data on the way and
// drop their history, so a training loop outside `compile` does not grow a chain. What is held in
// parts is gathered, and stays in parts.
std::vector<StoragePtr> compute(const std::vector<Tensor>& xs, const ProgramOptions& options);

// The same data, in memory of its own.
StoragePtr copy_of(const Storage& data);

}  // namespace gradatim::detail

// Loop nests that share a launch. A launch costs as much as a small kernel's work, and a model has
// hundreds of tensors to convert, to take the norm of and to update.
#pragma once

#include <span>

#include "backends/cuda/codegen/kernels.h"

namespace gradatim::cuda {

// Brings together nests that have one kernel and do not depend on each other, and marks them as
// concurrent. So the commands
//
//   da = matmul; a = update(a, da); db = matmul; b = update(b, db)
//
// become
//
//   da = matmul; db = matmul; a = update(a, da) with b = update(b, db)
//
// A few pointwise nests that follow one another share a launch even if their kernels differ, such
// as the rotations of queries and keys. Nests move only through memory that is free anyway, and no
// store of state moves ahead of a command that may fail.
void batch_loop_nests(lowering::CommandList& list);

struct BatchKernel {
  GpuKernel kernel;
  std::vector<lowering::Address> arguments;
  // Along the grid's second axis.
  int grids;
};

// For a nest, and those after it that are concurrent.
BatchKernel kernel_of_batch(std::span<const lowering::Command> batch,
                            const lowering::CommandList& list, bool is_predicated);

}  // namespace gradatim::cuda

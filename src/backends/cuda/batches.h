// Loop nests that share a launch. A launch costs as much as a small kernel's work, and a model has
// hundreds of tensors to take the norm of and to update.
#pragma once

#include "lowering/commands.h"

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
// No store of state moves ahead of a command that may fail.
void batch_loop_nests(lowering::CommandList& list);

}  // namespace gradatim::cuda

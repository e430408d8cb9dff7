#pragma once

#include "lowering/commands.h"

namespace gradatim::cuda {

// Where one nest stores a value and a later one only copies it, the first stores it there too.
// Within a scan's kernel that saves a barrier, and a trip through shared memory.
//
//   t = tanh(x); y = copy(t)
//
// becomes
//
//   t, y = tanh(x)
void fold_copies(lowering::CommandList& list);

}  // namespace gradatim::cuda

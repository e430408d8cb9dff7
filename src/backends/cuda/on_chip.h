// From a native Repeat, which is parallel and holds the loop of one block, to a scan's kernel.
#pragma once

#include "backends/cuda/load.h"

namespace gradatim::cuda {

// Lets a block's temporaries lie in shared memory. If they turn out too large for that, each block
// has its own part of the command's scratch.
void use_shared_memory(lowering::Repeat& native);

void load_on_chip(Loader& loader, Command& native);

}  // namespace gradatim::cuda

#pragma once

#include "lowering/commands.h"

namespace gradatim::cuda {

// Where one nest stores a value and a later one only copies it, the first stores it there too.
// That saves a launch in each step of a scan, or a barrier in its kernel. No store may sum rows
// yet.
//
//   t = tanh(x); y = copy(t)
//
// becomes
//
//   t, y = tanh(x)
void fold_copies(lowering::CommandList& list);

}  // namespace gradatim::cuda

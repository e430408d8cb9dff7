#pragma once

#include "lowering/commands.h"

namespace gradatim::cpu {

// Drops each nest that only rounds a weight to bf16 for products. Those then round it as they pack
// it, which they had to do anyway.
//
//   nest:   %t = convert[dtype=bf16] %weight
//   matmul: %y = %x, %t
//
// becomes
//
//   matmul[rounds_b]: %y = %x, %weight
void fold_rounding(lowering::CommandList& list);

}  // namespace gradatim::cpu

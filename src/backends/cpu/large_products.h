#pragma once

#include "backends/cpu/legalize.h"

namespace gradatim::cpu {

// Rewrites each large product, in bodies too, as one of matrices, and gives it three things.
//
// - An operand that would be packed more than once is packed by a Pack, if that copy is small
//   enough: for several threads, for several products, or before a loop for all its steps.
// - A pointwise nest that follows the product and reads its result becomes its epilogue.
// - If threads split its summed axis, it gets scratch for their terms.
void plan_large_products(lowering::CommandList& list, const Setting& setting);

}  // namespace gradatim::cpu

// What the ops do to one element, for the interpreter.
#pragma once

#include <array>

#include "ir/op.h"

namespace gradatim::ir {

// A pointwise op other than convert and select, in the widest type of its kind; the caller rounds
// or wraps the result to its dtype. A unary op ignores `b`, and a comparison gives 0 or 1.
double apply(OpKind kind, double a, double b);
std::int64_t apply(OpKind kind, std::int64_t a, std::int64_t b);

// Threefry-2x32-20, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
std::array<std::uint32_t, 2> threefry(std::uint64_t key, std::uint64_t counter);

// Element `index` of the random op.
double uniform(DType dtype, std::uint64_t key, std::uint64_t index);

}  // namespace gradatim::ir

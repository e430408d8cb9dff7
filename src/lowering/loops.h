// Loops that step through several tensors at once.
#pragma once

#include <span>

#include "base/shape.h"

namespace gradatim::lowering {

struct Loop {
  std::int64_t extent = 1;
  // The step of each tensor, in bytes.
  Strides strides;

  // A loop that runs once.
  static Loop once(std::size_t tensors) { return {1, Strides(tensors)}; }
};

// Outermost first.
using Loops = std::vector<Loop>;

std::int64_t iterations(const Loops& loops);

// Adds to each tensor's offset its distance from the first iteration to the one numbered `index`.
void advance(const Loops& loops, std::int64_t index, std::span<std::intptr_t> offsets);

// The same walk in as few loops as possible.
Loops coalesce(const Loops& loops);

// Removes and returns the innermost loop, or one that runs once if there is none.
Loop take_innermost(Loops& loops, std::size_t tensors);

}  // namespace gradatim::lowering

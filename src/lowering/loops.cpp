#include "lowering/loops.h"

#include <algorithm>

namespace gradatim::lowering {

std::int64_t iterations(const Loops& loops) {
  std::int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.extent;
  return count;
}

void advance(const Loops& loops, std::int64_t index, std::span<std::intptr_t> offsets) {
  for (auto loop = loops.rbegin(); loop != loops.rend() && index != 0; ++loop) {
    const std::int64_t position = index % loop->extent;
    index /= loop->extent;
    for (std::size_t i = 0; i < offsets.size(); ++i) offsets[i] += position * loop->strides[i];
  }
}

Loops coalesce(const Loops& loops) {
  Loops fewer;
  for (const Loop& loop : loops) {
    if (loop.extent == 1) continue;
    const auto continues = [&](std::int64_t outer, std::int64_t inner) {
      return outer == inner * loop.extent;
    };
    if (!fewer.empty() && std::ranges::equal(fewer.back().strides, loop.strides, continues)) {
      fewer.back() = {fewer.back().extent * loop.extent, loop.strides};
    } else {
      fewer.push_back(loop);
    }
  }
  return fewer;
}

Loop take_innermost(Loops& loops, std::size_t tensors) {
  if (loops.empty()) return Loop::once(tensors);
  Loop loop = std::move(loops.back());
  loops.pop_back();
  return loop;
}

}  // namespace gradatim::lowering

#include "codegen/arena.h"

#include <algorithm>
#include <numeric>

#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::codegen {

// The largest buffer goes first, and each takes the lowest gap that is free for all its life.
Arena plan_arena(std::span<const Lifetime> buffers) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return buffers[i].bytes; });

  struct Placed {
    std::int64_t begin;
    std::int64_t end;
    int first;
    int last;
  };
  std::vector<Placed> placed;  // In order of address.
  Arena arena{.offsets = std::vector<std::int64_t>(buffers.size())};
  for (const std::size_t index : order) {
    const Lifetime& buffer = buffers[index];
    const std::int64_t bytes = round_up(buffer.bytes, kAlignment);
    std::int64_t offset = 0;
    for (const Placed& other : placed) {
      if (other.last < buffer.first || buffer.last < other.first) continue;
      if (offset + bytes <= other.begin) break;
      offset = std::max(offset, other.end);
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::begin),
                  {offset, offset + bytes, buffer.first, buffer.last});
    arena.offsets[index] = offset;
    arena.bytes = std::max(arena.bytes, offset + bytes);
  }
  return arena;
}

}  // namespace gradatim::codegen

#include "lowering/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace gradatim::lowering {

namespace {

// What the buffers in use at one time come to, at the most, and the first command at which they do.
std::pair<std::int64_t, int> most_in_use(std::span<const Lifetime> buffers) {
  std::map<int, std::int64_t> changes;
  for (const auto& [bytes, first, last] : buffers) {
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  std::pair<std::int64_t, int> most;
  std::int64_t in_use = 0;
  for (const auto& [command, change] : changes) {
    in_use += change;
    if (in_use > most.first) most = {in_use, command};
  }
  return most;
}

// Each buffer in turn takes the lowest gap that is free for all its life.
Arena place_in_order(std::span<const Lifetime> buffers, const std::vector<std::size_t>& order) {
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
    const std::int64_t bytes = buffer.bytes;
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

}  // namespace

// The largest buffers go first. If that leaves gaps, those that reach above the bound go first in
// the next try, and so on.
Arena plan_arena(std::span<const Lifetime> buffers) {
  constexpr int kTries = 12;
  const auto [bound, fullest] = most_in_use(buffers);
  const std::int64_t good_enough = bound + bound / 50;
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return buffers[i].bytes; });

  Arena best = place_in_order(buffers, order);
  if (best.bytes > good_enough) {
    std::ranges::stable_sort(order, std::greater{},
                             [&](std::size_t i) { return buffers[i].last - buffers[i].first; });
  }
  for (int tries = 1; tries < kTries && best.bytes > good_enough; ++tries) {
    const Arena arena = place_in_order(buffers, order);
    if (arena.bytes < best.bytes) best = arena;
    std::ranges::stable_partition(
        order, [&](std::size_t i) { return arena.offsets[i] + buffers[i].bytes > good_enough; });
  }
  best.fullest = fullest;
  return best;
}

}  // namespace gradatim::lowering

#include "lowering/arena.h"

#include <algorithm>
#include <numeric>

#include "lowering/occupancy.h"

namespace gradatim::lowering {

namespace {

int count_commands(std::span<const Lifetime> buffers) {
  return buffers.empty() ? 0 : std::ranges::max(buffers, {}, &Lifetime::last).last + 1;
}

// What the buffers in use at one time come to, at the most, and the first command at which they do.
std::pair<std::int64_t, int> most_in_use(std::span<const Lifetime> buffers) {
  const std::vector<std::int64_t> in_use = bytes_in_use(buffers);
  const auto most = std::ranges::max_element(in_use);
  return {*most, static_cast<int>(most - in_use.begin())};
}

// Each buffer in turn takes the lowest gap that is free for all its life.
Arena place_in_order(std::span<const Lifetime> buffers, const std::vector<std::size_t>& order) {
  Occupancy occupancy(count_commands(buffers));
  Arena arena{.offsets = std::vector<std::int64_t>(buffers.size())};
  for (const std::size_t index : order) {
    const auto& [bytes, first, last] = buffers[index];
    if (bytes == 0) continue;
    arena.offsets[index] = occupancy.take_lowest_gap(bytes, first, last);
    arena.bytes = std::max(arena.bytes, arena.offsets[index] + bytes);
  }
  return arena;
}

}  // namespace

std::vector<std::int64_t> bytes_in_use(std::span<const Lifetime> buffers) {
  std::vector<std::int64_t> in_use(count_commands(buffers) + 1);
  for (const auto& [bytes, first, last] : buffers) {
    in_use[first] += bytes;
    in_use[last + 1] -= bytes;
  }
  std::partial_sum(in_use.begin(), in_use.end(), in_use.begin());
  return in_use;
}

// The largest buffers go first. If that leaves gaps, those that reach above the bound go first in
// the next try, and so on.
Arena plan_arena(std::span<const Lifetime> buffers, int most_tries) {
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
  for (int tries = 1; tries < most_tries && best.bytes > good_enough; ++tries) {
    const Arena arena = place_in_order(buffers, order);
    if (arena.bytes < best.bytes) best = arena;
    std::ranges::stable_partition(
        order, [&](std::size_t i) { return arena.offsets[i] + buffers[i].bytes > good_enough; });
  }
  best.fullest = fullest;
  return best;
}

}  // namespace gradatim::lowering

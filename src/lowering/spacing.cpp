#include "lowering/spacing.h"

#include <algorithm>

namespace gradatim::lowering {
namespace {

// In commands. A tiny temporary is spaced on both sides, so that its command can run well ahead.
constexpr int kTinySpacing = 32;
constexpr int kSpacing = 6;
// As shares of the peak: the most that a tiny temporary has, and that spacing may add.
constexpr std::int64_t kTinyShare = 16384;
constexpr std::int64_t kGrowthShare = 256;

// No large temporary lives on into a command that has more than `most` bytes in use.
std::vector<Lifetime> spaced(std::span<const Lifetime> buffers, std::vector<std::int64_t> in_use,
                             std::int64_t tiny, std::int64_t most) {
  const int last_command = static_cast<int>(in_use.size()) - 1;
  std::vector<Lifetime> longer(buffers.begin(), buffers.end());
  for (auto& [bytes, first, last] : longer) {
    if (bytes <= tiny) {
      first = std::max(first - kTinySpacing, 0);
      last = std::min(last + kTinySpacing, last_command);
    } else {
      const int wanted = std::min(last + kSpacing, last_command);
      while (last < wanted && in_use[last + 1] + bytes <= most) in_use[++last] += bytes;
    }
  }
  return longer;
}

}  // namespace

// Longer lives may leave gaps. If they do, it tries again further below the peak, and failing that
// spaces only the tiny temporaries.
Arena plan_spaced_arena(std::span<const Lifetime> buffers) {
  const std::vector<std::int64_t> in_use = bytes_in_use(buffers);
  const auto fullest = static_cast<int>(std::ranges::max_element(in_use) - in_use.begin());
  const std::int64_t peak = in_use[fullest];
  const auto within = [&](std::int64_t most) {
    return spaced(buffers, in_use, peak / kTinyShare, most);
  };
  const auto is_as_small = [&](const Arena& arena, std::int64_t bytes) {
    return arena.bytes <= bytes + peak / kGrowthShare;
  };

  Arena arena = plan_arena(within(peak - peak / 16), /*most_tries=*/1);
  if (!is_as_small(arena, peak)) {
    Arena tight = plan_arena(within(0));
    if (!is_as_small(arena, tight.bytes))
      arena = plan_arena(within(peak - peak / 4), /*most_tries=*/1);
    if (!is_as_small(arena, tight.bytes)) arena = std::move(tight);
  }
  arena.fullest = fullest;
  return arena;
}

}  // namespace gradatim::lowering

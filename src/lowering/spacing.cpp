#include "lowering/spacing.h"

#include <algorithm>

namespace gradatim::lowering {
namespace {

// In commands. A tiny temporary is spaced on both sides, so that its command can run well ahead.
constexpr int kTinySpacing = 32;
constexpr int kSpacing = 6;
// As shares of the peak: the most that a tiny temporary has, and what is left for gaps.
constexpr std::int64_t kTinyShare = 16384;
constexpr std::int64_t kGapShare = 16;

}  // namespace

Arena plan_spaced_arena(std::span<const Lifetime> buffers) {
  std::vector<std::int64_t> in_use = bytes_in_use(buffers);
  const auto fullest = static_cast<int>(std::ranges::max_element(in_use) - in_use.begin());
  const std::int64_t peak = in_use[fullest];
  const int last_command = static_cast<int>(in_use.size()) - 1;

  std::vector<Lifetime> tiny_spaced(buffers.begin(), buffers.end());
  std::vector<Lifetime> all_spaced;
  for (Lifetime& buffer : tiny_spaced) {
    if (buffer.bytes <= peak / kTinyShare) {
      buffer.first = std::max(buffer.first - kTinySpacing, 0);
      buffer.last = std::min(buffer.last + kTinySpacing, last_command);
      all_spaced.push_back(buffer);
      continue;
    }
    auto& [bytes, first, last] = all_spaced.emplace_back(buffer);
    const int wanted = std::min(last + kSpacing, last_command);
    while (last < wanted && in_use[last + 1] + bytes <= peak - peak / kGapShare)
      in_use[++last] += bytes;
  }

  // If the longer lives leave gaps, memory comes first.
  Arena arena = plan_arena(all_spaced, /*most_tries=*/1);
  if (arena.bytes > peak + peak / 1024) {
    Arena tight = plan_arena(tiny_spaced);
    if (tight.bytes < arena.bytes) arena = std::move(tight);
  }
  arena.fullest = fullest;
  return arena;
}

}  // namespace gradatim::lowering

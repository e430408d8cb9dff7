#include "runtime/task.h"

#include <algorithm>

#include "base/shape.h"

namespace gradatim::runtime {

Range share(std::int64_t count, int parts, int part, std::int64_t grain) {
  const std::int64_t units = ceil_div(count, grain);
  const auto start = [&](int index) { return std::min(count, units * index / parts * grain); };
  return {start(part), start(part + 1)};
}

int count_parts(std::int64_t elements, std::int64_t units, int threads) {
  // A few microseconds of work: several times the cost of a barrier.
  constexpr std::int64_t kElementsPerPart = 8192;
  return static_cast<int>(
      std::clamp<std::int64_t>(std::min(elements / kElementsPerPart, units), 1, threads));
}

}  // namespace gradatim::runtime

#include "backends/cpu/runtime/task.h"

#include <algorithm>

#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::cpu {

Demands Demands::of(const Tasks& tasks) {
  Demands most;
  for (const std::unique_ptr<Task>& task : tasks) {
    most.is_collective |= task->is_collective();
    most.parts = std::max(most.parts, task->parts());
    most.scratch_bytes = std::max(most.scratch_bytes, round_up(task->scratch_bytes(), kAlignment));
  }
  return most;
}

Range share(std::int64_t count, int parts, int part, std::int64_t grain) {
  const std::int64_t units = ceil_div(count, grain);
  const auto start = [&](int index) { return std::min(count, units * index / parts * grain); };
  return {start(part), start(part + 1)};
}

int count_parts(std::int64_t elements, std::int64_t units, int threads) {
  // A few microseconds of work: several times the cost of waiting for it.
  constexpr std::int64_t kElementsPerPart = 8192;
  return static_cast<int>(
      std::clamp<std::int64_t>(std::min(elements / kElementsPerPart, units), 1, threads));
}

int count_fine_parts(std::int64_t elements, std::int64_t units, int threads) {
  constexpr std::int64_t kElementsPerFinePart = 16384;
  constexpr std::int64_t kMostPerThread = 8;
  const std::int64_t each = std::min(elements / kElementsPerFinePart, units) / threads;
  if (threads == 1 || each <= 1) return count_parts(elements, units, threads);
  return threads * static_cast<int>(std::min(each, kMostPerThread));
}

}  // namespace gradatim::cpu

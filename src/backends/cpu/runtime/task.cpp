#include "backends/cpu/runtime/task.h"

#include <algorithm>

#include "backends/cpu/runtime/team.h"
#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::cpu {

void Task::run_with(Team& team, const Frame& frame) const { team.share_out(*this, frame); }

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
  // A few microseconds of work: several times the cost of a barrier.
  constexpr std::int64_t kElementsPerPart = 8192;
  return static_cast<int>(
      std::clamp<std::int64_t>(std::min(elements / kElementsPerPart, units), 1, threads));
}

}  // namespace gradatim::cpu

#include "backends/cpu/runtime/timesheet.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace gradatim::cpu {

void Timesheet::make_room(const Schedule& schedule) {
  running_.resize(schedule.tasks.size());
  waiting_.resize(schedule.jobs.size());
}

Time::rep Timesheet::lap() {
  const Time start = std::exchange(last_, Time::clock::now());
  return (last_ - start).count();
}

std::vector<double> Timesheet::shares(const Schedule& schedule, std::span<const Timesheet> sheets) {
  std::vector<double> ticks(schedule.tasks.size());
  std::vector<double> waits(schedule.jobs.size());
  for (const Timesheet& sheet : sheets) {
    std::ranges::transform(sheet.running_, ticks, ticks.begin(), std::plus{});
    std::ranges::transform(sheet.waiting_, waits, waits.begin(), std::plus{});
  }
  for (std::size_t job = 0; job < waits.size(); ++job) {
    const std::span<const int> tasks = schedule.tasks_of(schedule.jobs[job]);
    double running = 0;
    for (const int task : tasks) running += ticks[task];
    for (const int task : tasks) ticks[task] *= 1 + waits[job] / std::max(running, 1.0);
  }
  const double total = std::max(std::reduce(ticks.begin(), ticks.end()), 1.0);
  for (double& share : ticks) share /= total;
  return ticks;
}

}  // namespace gradatim::cpu

#include "backends/cpu/runtime/program.h"

#include <omp.h>

#include "backends/cpu/runtime/team.h"
#include "base/float_mode.h"
#include "base/fork.h"
#include "base/storage.h"
#include "base/threads.h"

namespace gradatim::cpu {
namespace {

void lay_end_to_end(const Plan& plan, std::span<const Timesheet> sheets, Time start,
                    std::span<Time> times) {
  const Time end = Time::clock::now();
  const std::vector<double> shares = Timesheet::shares(plan.schedule, sheets);
  double earlier = 0;
  for (std::size_t command = 0, task = 0; command < times.size(); ++command) {
    for (; task < plan.first_tasks[command]; ++task) earlier += shares[task];
    times[command] = start + std::chrono::round<Time::duration>((end - start) * earlier);
  }
}

}  // namespace

Program::Program(Plan plan)
    : plan_(std::move(plan)), scratch_per_thread_(plan_.scratch_bytes() / plan_.schedule.threads) {}

void Program::run(std::span<const StoragePtr> inputs, std::span<const StoragePtr> outputs,
                  const Storage& workspace, std::span<Time> times) const {
  using Space = lowering::Buffer::Space;
  std::byte* arena = workspace.data();
  std::vector<std::byte*> buffers;
  buffers.reserve(plan_.buffers.size());
  for (const lowering::Buffer& buffer : plan_.buffers) {
    switch (buffer.space) {
      case Space::input: buffers.push_back(inputs[buffer.at]->data()); break;
      case Space::output: buffers.push_back(outputs[buffer.at]->data()); break;
      case Space::arena: buffers.push_back(arena + buffer.at); break;
      case Space::constant:
        // No task writes a constant.
        buffers.push_back(reinterpret_cast<std::byte*>(const_cast<std::int64_t*>(&buffer.at)));
        break;
    }
  }

  const Schedule& schedule = plan_.schedule;
  // A child would count these threads as competing for ever.
  const ForkGuard fork_guard;
  const WaitPolicy policy(schedule.threads);
  std::vector<Progress> progress(schedule.threads);
  std::vector<Timesheet> sheets(times.empty() ? 0 : schedule.threads);
  for (Timesheet& sheet : sheets) sheet.make_room(schedule);
  const Time start = times.empty() ? Time() : Time::clock::now();
  Failure failure;
  run_on_team(schedule.threads, [&] {
    const DefaultFloatMode float_mode;
    // oneDNN then stays on the thread that calls it. The setting ends with the region.
    omp_set_num_threads(1);
    const int thread = omp_get_thread_num();
    std::byte* scratch = arena + plan_.arena_bytes + thread * scratch_per_thread_;
    Timesheet* sheet = sheets.empty() ? nullptr : &sheets[thread];
    if (sheet != nullptr) sheet->start();
    Team(progress, policy)
        .run(schedule, {buffers, plan_.kernels, scratch, plan_.communicator.get(), &failure},
             sheet);
  });
  if (!times.empty()) lay_end_to_end(plan_, sheets, start, times);
  if (failure.has_happened()) std::rethrow_exception(failure.exception());
}

}  // namespace gradatim::cpu

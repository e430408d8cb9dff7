#include "backends/cpu/runtime/program.h"

#include <omp.h>

#include <algorithm>

#include "base/float_mode.h"
#include "base/os.h"
#include "base/shape.h"
#include "base/storage.h"
#include "base/threads.h"

namespace gradatim::cpu {

Program::Program(Plan plan, int threads) : plan_(std::move(plan)) {
  const Demands demands = Demands::of(plan_.tasks);
  threads_ = std::min(demands.parts, threads);
  scratch_per_thread_ = demands.scratch_bytes;
}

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

  std::vector<Time> starts(times.empty() ? 0 : plan_.tasks.size());
  Failure failure;
  run_on_team(threads_, [&] {
    const DefaultFloatMode float_mode;
    // oneDNN then stays on the thread that calls it. The setting ends with the region.
    omp_set_num_threads(1);
    std::byte* scratch = arena + plan_.arena_bytes + omp_get_thread_num() * scratch_per_thread_;
    Team(failure).run(plan_.tasks,
                      {buffers, plan_.kernels, scratch, plan_.communicator.get(), &failure},
                      starts.empty() ? nullptr : starts.data());
  });
  if (!times.empty()) {
    times.back() = Time::clock::now();
    for (std::size_t i = 0; i < plan_.first_tasks.size(); ++i)
      times[i] = starts[plan_.first_tasks[i]];
  }
  if (failure.exception) std::rethrow_exception(failure.exception);
}

}  // namespace gradatim::cpu

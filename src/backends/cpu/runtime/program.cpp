#include "backends/cpu/runtime/program.h"

#include <omp.h>

#include <algorithm>

#include "base/float_mode.h"
#include "base/os.h"
#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::runtime {

Program::Program(Plan plan, int threads) : plan_(std::move(plan)) {
  const Demands demands = Demands::of(plan_.tasks);
  threads_ = std::min(demands.parts, threads);
  scratch_per_thread_ = demands.scratch_bytes;
}

void Program::run(std::span<std::byte* const> inputs, std::span<std::byte* const> outputs,
                  std::byte* workspace, std::span<Time> times) const {
  // No task writes a constant.
  auto* constants =
      reinterpret_cast<std::byte*>(const_cast<std::uint64_t*>(plan_.constants.data()));
  std::vector<std::byte*> buffers;
  buffers.reserve(plan_.buffers.size());
  for (const auto& [space, at] : plan_.buffers) {
    switch (space) {
      case Place::Space::input: buffers.push_back(inputs[at]); break;
      case Place::Space::output: buffers.push_back(outputs[at]); break;
      case Place::Space::arena: buffers.push_back(workspace + at); break;
      case Place::Space::constant: buffers.push_back(constants + at); break;
    }
  }

  Failure failure;
#pragma omp parallel num_threads(threads_)
  {
    const DefaultFloatMode float_mode;
    // oneDNN then stays on the thread that calls it. The setting ends with the region.
    omp_set_num_threads(1);
    std::byte* scratch = workspace + plan_.arena_bytes + omp_get_thread_num() * scratch_per_thread_;
    Team(failure).run(plan_.tasks,
                      {buffers, plan_.kernels, scratch, plan_.communicator.get(), &failure},
                      times.empty() ? nullptr : times.data());
  }
  if (!times.empty()) times.back() = Time::clock::now();
  if (failure.exception) std::rethrow_exception(failure.exception);
}

}  // namespace gradatim::runtime

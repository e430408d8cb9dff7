#include "runtime/program.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "base/float_mode.h"
#include "base/os.h"
#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::runtime {
namespace {

// The first exception of any thread, which may not leave an OpenMP region by itself.
class Failure {
 public:
  template <class Work>
  void unless_failed(const Work& work) {
    if (failed_) return;
    try {
      work();
    } catch (...) {
      if (!failed_.exchange(true)) exception_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::atomic<bool> failed_ = false;
  std::exception_ptr exception_;
};

// One thread's share of a run. Threads meet between tasks, unless the first thread has both.
void run_tasks(const Plan& plan, const Frame& frame, Failure& failure, Time* time) {
  const int thread = omp_get_thread_num();
  const int team = omp_get_num_threads();
  int previous_parts = 1;
  for (const std::unique_ptr<Task>& task : plan.tasks) {
    const int parts = task->parts();
    if (parts > 1 || previous_parts > 1) {
#pragma omp barrier
    }
    previous_parts = parts;
    if (time != nullptr && thread == 0) *time++ = Time::clock::now();
    for (int part = thread; part < parts; part += team) {
      failure.unless_failed([&] { task->run(frame, part); });
    }
  }
}

}  // namespace

Program::Program(Plan plan, int threads) : plan_(std::move(plan)) {
  for (const std::unique_ptr<Task>& task : plan_.tasks) {
    threads_ = std::clamp(task->parts(), threads_, threads);
    scratch_per_thread_ =
        std::max(scratch_per_thread_, round_up(task->scratch_bytes(), kAlignment));
  }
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
    run_tasks(plan_, {buffers, plan_.kernels, scratch}, failure,
              times.empty() ? nullptr : times.data());
  }
  if (!times.empty()) times.back() = Time::clock::now();
  failure.rethrow();
}

int default_threads() {
  static const std::optional<int> quota = os::processor_quota();
  const int allowed = std::min(omp_get_max_threads(), omp_get_thread_limit());
  return std::max(1, std::min(allowed, quota.value_or(allowed)));
}

}  // namespace gradatim::runtime

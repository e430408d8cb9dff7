#include "backends/cpu/runtime/team.h"

#include <omp.h>

#include "distributed/communicator.h"

namespace gradatim::cpu {

Team::Team(Failure& failure)
    : failure_(failure), thread_(omp_get_thread_num()), size_(omp_get_num_threads()) {}

void Team::run(const Tasks& tasks, const Frame& frame, Time* times) {
  for (const std::unique_ptr<Task>& task : tasks) {
    const int parts = task->parts();
    if (parts > 1 || previous_parts_ > 1) {
#pragma omp barrier
    }
    previous_parts_ = parts;
    if (times != nullptr && thread_ == 0) *times++ = Time::clock::now();
    task->run_with(*this, frame);
    if (frame.communicator != nullptr && thread_ == 0) frame.communicator->progress();
  }
}

void Team::share_out(const Task& task, const Frame& frame) {
  try {
    for (int part = thread_; part < task.parts(); part += size_) {
      if (failure_.has_happened && !task.is_collective()) return;
      task.run(frame, part);
    }
  } catch (const distributed::SharedError&) {
    // Only the first thread is running. All ranks then report the same failure.
    failure_.exception = std::current_exception();
    failure_.has_happened = true;
  } catch (...) {
    if (!failure_.has_happened.exchange(true)) failure_.exception = std::current_exception();
  }
}

}  // namespace gradatim::cpu

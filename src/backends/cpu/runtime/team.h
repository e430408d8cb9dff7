// The threads of a run, and how they keep in step.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>

#include "backends/backend.h"
#include "backends/cpu/runtime/task.h"

namespace gradatim::cpu {

using backends::Time;

// The first exception of any thread, which may not leave an OpenMP region by itself.
struct Failure {
  std::atomic<bool> has_happened = false;
  std::exception_ptr exception;
  // What it has sent to other ranks since then is rubbish.
  std::int64_t later_exchanges = 0;
};

// One thread's place in the OpenMP region. All its threads make the same calls.
class Team {
 public:
  explicit Team(Failure& failure);

  // There is a barrier between tasks, unless the first thread runs both. `times` gets each task's
  // start.
  void run(const Tasks& tasks, const Frame& frame, Time* times = nullptr);
  // Runs this thread's parts, unless something has failed and no other rank waits for them.
  void share_out(const Task& task, const Frame& frame);

 private:
  Failure& failure_;
  int thread_;
  int size_;
  int previous_parts_ = 1;
};

}  // namespace gradatim::cpu

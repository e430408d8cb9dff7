// The order in which threads come to a list's tasks, and what each must wait for.
#pragma once

#include "backends/cpu/runtime/task.h"

namespace gradatim::cpu {

// One task, or several that one thread runs in turn.
struct Job {
  enum class Kind : std::uint8_t {
    shared,      // Any thread may run any part.
    serial,      // It has one part, which is all of its tasks.
    collective,  // The same, but only the first thread talks to other ranks.
    loop,        // The whole team goes round a body.
  };

  Kind kind = Kind::serial;
  // Its tasks, as places in the schedule's `order`.
  int begin = 0;
  int end = 0;
  int parts = 1;
  // It starts when the first so many jobs have ended. It may overlap any that lie between.
  int after = 0;
  // With fewer parts than threads: the thread that is offered the first.
  int first_thread = 0;
};

struct Schedule {
  // In the order of their commands, in which one thread may also run them.
  Tasks tasks;
  std::vector<int> order;
  std::vector<Job> jobs;
  // How many it can keep busy.
  int threads = 1;

  std::span<const int> tasks_of(const Job& job) const {
    return std::span(order).subspan(job.begin, job.end - job.begin);
  }
};

}  // namespace gradatim::cpu

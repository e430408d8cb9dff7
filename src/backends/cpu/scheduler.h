// List scheduling: puts tasks in an order in which threads seldom wait. Where a task needs the one
// before it, an independent task from a little further on goes between them.
//
//   dx = dy w;  a = f(dx);  dw = dy x;  w = g(dw)     waits for dx, and then for dw
//
// becomes
//
//   dx = dy w;  dw = dy x;  a = f(dx);  w = g(dw)     waits for neither
//
// Tasks with few parts lie side by side on different threads, and small ones share a job.
#pragma once

#include "backends/cpu/runtime/schedule.h"

namespace gradatim::cpu {

// How well one run of some tasks keeps its threads busy. docs/internals/threads.md defines the
// terms.
struct Teamwork {
  std::int64_t barriers = 0;
  // Estimated, for one thread.
  double seconds = 0;
  double serial_seconds = 0;
  std::int64_t packed_bytes = 0;

  double serial_share() const { return seconds > 0 ? serial_seconds / seconds : 0; }
  void add(const Teamwork& other, std::int64_t times = 1);
};

// What the scheduler knows of the tasks of one list, by their numbers.
struct TaskGraph {
  // Of each task by itself. Only a loop has barriers or serial work within it.
  std::vector<Teamwork> work;
  // The earlier tasks that each must wait for, one list after another.
  std::vector<int> predecessors;
  std::vector<int> list_starts = {0};

  std::span<const int> predecessors_of(int task) const;
};

// How many of the threads such tasks are worth waking. For 1, they need no predecessors.
int count_useful_threads(const Tasks& tasks, std::span<const Teamwork> work, int threads);

// For a team of up to `threads`, in time linear in the size of the graph.
Schedule make_schedule(Tasks tasks, const TaskGraph& graph, int threads);

// On so many threads, whether or not the schedule has a use for them all.
Teamwork assess(const Schedule& schedule, std::span<const Teamwork> work, int threads);

}  // namespace gradatim::cpu

// The threads of a run, and how they keep in step with no barrier.
//
// Every thread goes through the jobs of a schedule in order. A job offers each thread the same
// parts in every run, so data stays in the cache that it was left in. Before a thread runs its own
// parts, the jobs that this one comes `after` must have ended. It first runs any of their parts
// that are still unclaimed, whoever they were offered to, and only then waits for those that are
// running. So a thread that is slow or has no processor holds up no more than the part in its
// hands.
#pragma once

#include "backends/cpu/runtime/failure.h"
#include "backends/cpu/runtime/schedule.h"
#include "backends/cpu/runtime/timesheet.h"
#include "backends/cpu/runtime/waiting.h"

namespace gradatim::cpu {

// What one thread shows the others. Processors fetch cache lines in pairs.
struct alignas(2 * kAlignment) Progress {
  static constexpr std::int64_t kIdle = std::numeric_limits<std::int64_t>::max();

  // Of the parts that it is offered, all before this one have been claimed.
  std::atomic<Ticket> unclaimed = 0;
  // The number of the job that it is working on. It is set before a part is claimed.
  std::atomic<std::int64_t> running = kIdle;
  WaitingRoom room;
};

// One thread's place in the OpenMP region. All its threads make the same calls.
class Team {
 public:
  // There is a Progress for each thread that was asked for.
  Team(std::span<Progress> progress, const WaitPolicy& policy);

  // Returns when all the jobs have ended. After a failure, only those that other ranks wait for
  // are run.
  void run(const Schedule& schedule, const Frame& frame, Timesheet* timesheet = nullptr);

 private:
  class Walk;

  // Of the threads that OpenMP granted.
  std::span<Progress> progress_;
  int thread_;
  std::int64_t spins_;
  // Jobs are numbered through the whole run, with every round of a loop.
  std::int64_t next_job_ = 0;
};

}  // namespace gradatim::cpu

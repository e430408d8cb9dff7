// Where the threads' time goes in a run that is profiled.
#pragma once

#include "backends/backend.h"
#include "backends/cpu/runtime/schedule.h"

namespace gradatim::cpu {

using backends::Time;

// One thread's. Each entry takes the time since the one before.
class alignas(kAlignment) Timesheet {
 public:
  void make_room(const Schedule& schedule);
  void start() { last_ = Time::clock::now(); }
  void ran(int task) { running_[task] += lap(); }
  void waited_for(int job) { waiting_[job] += lap(); }

  // Each task's share of the run, from 0 to 1: of the time that all the threads spent in running
  // it, or in waiting for it. So the shares add up, although tasks overlap.
  static std::vector<double> shares(const Schedule& schedule, std::span<const Timesheet> sheets);

 private:
  Time::rep lap();

  Time last_;
  std::vector<Time::rep> running_, waiting_;
};

}  // namespace gradatim::cpu

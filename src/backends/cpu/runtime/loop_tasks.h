// Tasks that go round a body: the steps of a scan, or the parts of a parallel op.
#pragma once

#include "backends/cpu/runtime/schedule.h"

namespace gradatim::cpu {

// Where one of the body's buffers lies in each round.
struct Binding {
  Address start;
  // In bytes, from one round to the next.
  std::int64_t step = 0;
  // If there are any, round i has the i-th of these instead.
  std::vector<Address> listed;
};

struct Body {
  Schedule schedule;
  std::vector<Binding> buffers;
};

// Runs the rounds one after another, with all the threads in each.
std::unique_ptr<Task> make_scan_task(Body body, std::int64_t length, bool reverse);

// Gives each round to one thread.
std::unique_ptr<Task> make_parallel_task(Body body, int parts);

// A whole scan. The arrays have an entry for each of the body's buffers: where it lies in the first
// step that is run, and how far it then moves.
using NativeLoop = void(std::int64_t length, const std::intptr_t* starts,
                        const std::int64_t* steps);

// Runs a generated NativeLoop on one thread. No buffer is listed.
std::unique_ptr<Task> make_native_loop_task(KernelId kernel, const std::vector<Binding>& buffers,
                                            std::int64_t length, bool reverse);

}  // namespace gradatim::cpu

// All of the library's parallel regions start here.
#pragma once

#include <functional>

#include "base/os.h"

namespace gradatim {

// What OpenMP, the affinity mask and the cgroup quota allow.
int default_threads();

// The processors that the process's threads may use between them. Under OMP_PROC_BIND or
// OMP_PLACES the calling thread's own mask has only one place.
os::ProcessorSet usable_processors();

// From now on our threads may run on all of those. OpenMP binds the threads of every process to the
// same first places, which crowds processes that share a host.
void unbind_threads();

// Calls `work`, which must not throw, on each thread of an OpenMP team of up to `threads`. The
// caller is thread 0.
void run_on_team(int threads, const std::function<void()>& work);

// Calls `work` for 0, ..., count - 1 on up to `threads` threads, and then rethrows the first error.
void for_each_in_parallel(int count, int threads, const std::function<void(int)>& work);

}  // namespace gradatim

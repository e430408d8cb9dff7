#pragma once

#include <functional>

namespace gradatim {

// What OpenMP, the affinity mask and the cgroup quota allow.
int default_threads();

// Calls `work` for 0, ..., count - 1 on up to `threads` threads, and then rethrows the first error.
void for_each_in_parallel(int count, int threads, const std::function<void(int)>& work);

}  // namespace gradatim

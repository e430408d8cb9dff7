#pragma once

namespace gradatim {

// What OpenMP, the affinity mask and the cgroup quota allow.
int default_threads();

}  // namespace gradatim

#include "base/threads.h"

#include <omp.h>

#include <algorithm>

#include "base/os.h"

namespace gradatim {

int default_threads() {
  static const std::optional<int> quota = os::processor_quota();
  const int allowed = std::min(omp_get_max_threads(), omp_get_thread_limit());
  return std::max(1, std::min(allowed, quota.value_or(allowed)));
}

}  // namespace gradatim

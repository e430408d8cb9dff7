#include "base/threads.h"

#include <omp.h>

#include <algorithm>
#include <exception>
#include <vector>

#include "base/os.h"

namespace gradatim {

int default_threads() {
  static const std::optional<int> quota = os::processor_quota();
  const int allowed = std::min(omp_get_max_threads(), omp_get_thread_limit());
  return std::max(1, std::min(allowed, quota.value_or(allowed)));
}

void for_each_in_parallel(int count, int threads, const std::function<void(int)>& work) {
  // An exception may not leave a parallel region.
  std::vector<std::exception_ptr> errors(count);
#pragma omp parallel for schedule(dynamic) num_threads(std::max(1, std::min(threads, count)))
  for (int i = 0; i < count; ++i) {
    try {
      work(i);
    } catch (...) {
      errors[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace gradatim

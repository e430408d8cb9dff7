#include "base/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>
#include <vector>

#include "base/fork.h"

namespace gradatim {
namespace {

std::atomic<bool> are_threads_unbound;

bool has_places() { return omp_get_proc_bind() != omp_proc_bind_false && omp_get_num_places() > 0; }

// OpenMP binds a thread only as it starts it, so once is enough.
void unbind_this_thread() {
  static thread_local bool is_unbound = false;
  if (!std::exchange(is_unbound, true)) os::allow_processors(usable_processors());
}

void open_region(int threads, const std::function<void()>& work) {
  const ForkGuard of_caller;
#pragma omp parallel num_threads(threads)
  {
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): a copy is a second guard.
    const ForkGuard of_thread(of_caller);
    if (are_threads_unbound) unbind_this_thread();
    work();
  }
}

}  // namespace

int default_threads() {
  static const std::optional<int> quota = os::processor_quota();
  const int allowed = std::min(omp_get_max_threads(), omp_get_thread_limit());
  return std::max(1, std::min(allowed, quota.value_or(allowed)));
}

os::ProcessorSet usable_processors() {
  if (!has_places()) return os::allowed_processors();
  os::ProcessorSet all;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) {
      if (std::cmp_less(id, all.size())) all.set(id);
    }
  }
  return all;
}

void unbind_threads() {
  if (!has_places()) return;
  are_threads_unbound = true;
  unbind_this_thread();
}

void run_on_team(int threads, const std::function<void()>& work) {
  if (!is_forked_child()) return open_region(threads, work);
  // GNU's runtime would wait forever for the pool of threads that the parent had. A nested region
  // starts threads of its own instead.
#pragma omp parallel num_threads(1)
  open_region(threads, work);
}

void for_each_in_parallel(int count, int threads, const std::function<void(int)>& work) {
  // An exception may not leave a parallel region.
  std::vector<std::exception_ptr> errors(count);
  run_on_team(std::max(1, std::min(threads, count)), [&] {
#pragma omp for schedule(dynamic) nowait
    for (int i = 0; i < count; ++i) {
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace gradatim

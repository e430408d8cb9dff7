#include "base/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

namespace gradatim {
namespace {

// Plain counters, and polling: a condition variable would itself be left broken in a child.
std::atomic<int> guarded_threads;
std::atomic<int> waiting_forks;
thread_local int own_guards = 0;

void await_zero(const std::atomic<int>& count) {
  while (count > 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void enter_guard() {
  if (own_guards++ > 0) return;
  // Each side announces itself before it looks for the other, so they cannot miss each other.
  for (++guarded_threads; waiting_forks > 0; ++guarded_threads) {
    --guarded_threads;
    await_zero(waiting_forks);
  }
}

void leave_guard() {
  if (--own_guards == 0) --guarded_threads;
}

// Linux sets PF_FORKNOEXEC in the process's flags, which come seventh after its name.
bool was_forked_before_loading() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

bool is_forked = was_forked_before_loading();

void before_fork() {
  ++waiting_forks;
  // Other threads may be waiting for a mutex that this one holds.
  if (own_guards == 0) await_zero(guarded_threads);
}

void after_fork_in_parent() { --waiting_forks; }

void after_fork_in_child() {
  is_forked = true;
  guarded_threads = own_guards > 0 ? 1 : 0;
  waiting_forks = 0;
}

[[maybe_unused]] const int kForkHandlers =
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

ForkGuard::ForkGuard() { enter_guard(); }

ForkGuard::ForkGuard(const ForkGuard& /*original*/) {
  if (own_guards++ == 0) ++guarded_threads;
}

ForkGuard::~ForkGuard() { leave_guard(); }

void Mutex::lock() {
  enter_guard();
  mutex_.lock();
}

void Mutex::unlock() {
  mutex_.unlock();
  leave_guard();
}

bool is_forked_child() { return is_forked; }

}  // namespace gradatim

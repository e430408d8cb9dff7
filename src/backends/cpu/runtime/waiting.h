// How one thread waits for another: it spins for as long as OpenMP's own waits would, and then
// sleeps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace gradatim::cpu {

// While it lives, so many threads count as competing for the processors.
class WaitPolicy {
 public:
  explicit WaitPolicy(int threads);
  WaitPolicy(const WaitPolicy&) = delete;
  WaitPolicy& operator=(const WaitPolicy&) = delete;
  ~WaitPolicy();

  // How often to look before sleeping: never under OMP_WAIT_POLICY=passive, and only briefly where
  // a thread that spins would keep another from its processor.
  std::int64_t spins() const { return spins_; }

 private:
  int threads_;
  std::int64_t spins_ = 0;
};

// Looks until the condition holds or `spins` runs out, and returns whether it held.
bool spin_until(std::int64_t& spins, const auto& holds) {
  for (; !holds(); --spins) {
    if (spins == 0) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  return true;
}

// Threads wait here for a condition on atomics that are read and written in sequential consistency.
// Unless one of them is asleep, a change takes no lock.
class WaitingRoom {
 public:
  void wait_until(std::int64_t spins, const auto& holds) {
    if (spin_until(spins, holds)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, holds);
    --sleepers_;
  }

  // Comes after each change that may make a condition hold.
  void notify() {
    if (sleepers_ == 0) return;
    // A thread that has looked, but is not yet asleep, still has the lock.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace gradatim::cpu

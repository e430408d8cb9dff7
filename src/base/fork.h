// Keeping the library usable in a forked child, which has only the thread that called fork.
#pragma once

#include <mutex>

namespace gradatim {

// While one lives, a fork on another thread waits. A child so inherits no held lock, whether ours,
// LLVM's or oneDNN's, and no state that a step has half updated.
class ForkGuard {
 public:
  // Lets a waiting fork go first, unless this thread has a guard already.
  ForkGuard();
  // For a thread that works for the owner of the original. It never waits, since the owner could
  // then not finish.
  ForkGuard(const ForkGuard& original);
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// A mutex that counts as a ForkGuard while it is held, so a child never finds it locked.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

// Whether this process was forked, before or after it loaded this library, with no exec since.
bool is_forked_child();

}  // namespace gradatim

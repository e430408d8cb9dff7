// Why a run failed. An exception may not leave an OpenMP region by itself.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <limits>
#include <mutex>

namespace gradatim::cpu {

// The place of a part among all those of a run, in the order of its schedule.
using Ticket = std::int64_t;

// Only the parts after a failure are left out, and the earliest failure is the one that is kept.
// So it is the same in every run, whichever thread fails first.
class Failure {
 public:
  bool has_happened() const { return ticket_ != kNever; }
  bool precedes(Ticket part) const { return ticket_ < part; }

  std::exception_ptr exception() const {
    const std::scoped_lock lock(mutex_);
    return exception_;
  }

  // Keeps the exception that is being handled. One that all ranks share replaces any other.
  void record(Ticket part, bool is_shared) {
    const std::scoped_lock lock(mutex_);
    if (is_shared || part < ticket_) exception_ = std::current_exception();
    if (part < ticket_) ticket_ = part;
  }

  // What the first thread has sent to other ranks since then is rubbish.
  std::int64_t later_exchanges = 0;

 private:
  static constexpr Ticket kNever = std::numeric_limits<Ticket>::max();

  std::atomic<Ticket> ticket_ = kNever;
  mutable std::mutex mutex_;
  std::exception_ptr exception_;
};

}  // namespace gradatim::cpu

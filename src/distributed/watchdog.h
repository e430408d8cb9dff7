// A time limit for a call that waits for other ranks and has none of its own.
#pragma once

#include <future>
#include <string>
#include <string_view>
#include <thread>

namespace gradatim::distributed {

// Tells stderr why the job is about to end.
void report_stall(std::string_view who, double seconds, std::string_view doing);

// If it lives for longer than `seconds`, it ends the process, and so the launcher ends the job.
class Watchdog {
 public:
  Watchdog(double seconds, std::string doing);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  std::promise<void> ended_;
  std::thread thread_;
};

}  // namespace gradatim::distributed

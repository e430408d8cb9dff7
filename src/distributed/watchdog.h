// A time limit for a call that waits for other ranks and has none of its own.
#pragma once

#include <functional>
#include <future>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

namespace gradatim::distributed {

// Tells stderr why the job is about to end.
void report_stall(std::string_view who, double seconds, std::string_view doing);

// Tells stderr the cause, and ends the process, and so the launcher ends the job.
[[noreturn]] void end_job(std::string_view cause);

// If it lives for longer than `seconds`, it ends the process, and so the launcher ends the job.
class Watchdog {
 public:
  // Gives a cause for ending the job sooner, if there is one. Another thread calls it now and then.
  using Check = std::function<std::optional<std::string>()>;

  Watchdog(double seconds, std::string doing, Check check = nullptr);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  std::promise<void> ended_;
  std::thread thread_;
};

}  // namespace gradatim::distributed

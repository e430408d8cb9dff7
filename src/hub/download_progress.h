#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace gradatim::hub {

// A transfer's progress, on stderr: a bar that is redrawn on a terminal, and elsewhere a line
// every ten seconds.
class DownloadProgress {
 public:
  // Announces the file called `name`, of which an earlier run left `held` bytes.
  DownloadProgress(const std::string& name, std::optional<std::int64_t> size, std::int64_t held);
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;
  ~DownloadProgress() { end_line(); }

  void update(std::int64_t held);
  // Call it before printing anything else.
  void end_line();

 private:
  using Clock = std::chrono::steady_clock;

  std::optional<std::int64_t> size_;
  std::int64_t held_at_start_;
  bool terminal_;
  bool line_open_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_at_ = start_;
};

}  // namespace gradatim::hub

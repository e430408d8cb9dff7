#pragma once

#include <chrono>
#include <string_view>

namespace gradatim::hub {

// The progress of a download or of training, on stderr: a bar that is redrawn on a terminal, and
// plain lines elsewhere. It never throws, so the work goes on if stderr is closed.
class ProgressBar {
 public:
  // `line_interval` is the time between plain lines.
  explicit ProgressBar(std::chrono::seconds line_interval);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { end_line(); }

  // Whether enough time has passed since it was last shown, or made.
  bool is_due() const { return Clock::now() - shown_at_ >= interval_; }
  // Whether a bar is the last thing on the terminal.
  bool is_drawn() const { return is_drawn_; }

  // `done` is from 0 to 1.
  void show(double done, std::string_view status);
  // Prints a line below the bar.
  void note(std::string_view text);
  // Call it before printing anything else.
  void end_line();

 private:
  using Clock = std::chrono::steady_clock;

  bool is_terminal_;
  bool is_drawn_ = false;
  Clock::duration interval_;
  Clock::time_point shown_at_ = Clock::now();
};

}  // namespace gradatim::hub

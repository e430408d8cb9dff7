#include "cli/progress.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <utility>

#include "base/os.h"

namespace gradatim::cli {
namespace {

// "4:05" or "1:04:05".
std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// Unlike fmt::print it never throws, so a run continues if stderr is closed.
void show(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

Progress::Progress(bool is_shown) : is_shown_(is_shown), terminal_(os::stderr_is_terminal()) {}

void Progress::start(std::int64_t steps_done, std::int64_t steps) {
  first_ = steps_done + 1;
  steps_ = steps;
}

void Progress::end_line() {
  if (std::exchange(line_open_, false)) show("\n");
}

void Progress::note(std::string_view text) {
  end_line();
  if (is_shown_) show(fmt::format("{}\n", text));
}

void Progress::update(const trainer::Metrics& metrics) {
  if (!is_shown_) return;
  seconds_ += metrics.seconds;
  tokens_ += metrics.tokens;
  const double interval = terminal_ ? 0.1 : 1.0;
  if (metrics.step > first_ && metrics.step < steps_ && seconds_ - shown_at_ < interval) return;
  shown_at_ = seconds_;

  const double done = static_cast<double>(metrics.step) / static_cast<double>(steps_);
  const double seconds_left = seconds_ * static_cast<double>(steps_ - metrics.step) /
                              static_cast<double>(metrics.step - first_ + 1);
  const std::string status =
      fmt::format("step {}/{}  loss {:.4f}  {:.0f} tokens/s  {} left", metrics.step, steps_,
                  metrics.loss, static_cast<double>(tokens_) / seconds_, clock_time(seconds_left));
  if (terminal_) {
    constexpr int kWidth = 16;  // Keeps the line within 80 columns.
    const std::string filled(static_cast<std::size_t>(done * kWidth), '#');
    show(fmt::format("\r[{:-<{}}] {}\x1b[K", filled, kWidth, status));
    line_open_ = true;
  } else {
    show(status + "\n");
  }
}

}  // namespace gradatim::cli

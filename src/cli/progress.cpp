#include "cli/progress.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>

#include "base/os.h"

namespace gradatim::cli {
namespace {

// "4:05" or "1:04:05".
std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::Progress(std::int64_t steps) : steps_(steps), terminal_(os::stderr_is_terminal()) {}

Progress::~Progress() {
  if (line_open_) std::fputc('\n', stderr);
}

void Progress::update(const trainer::Metrics& metrics) {
  seconds_ += metrics.seconds;
  tokens_ += metrics.tokens;
  const double interval = terminal_ ? 0.1 : 1.0;
  if (metrics.step > 1 && metrics.step < steps_ && seconds_ - shown_at_ < interval) return;
  shown_at_ = seconds_;

  const double done = static_cast<double>(metrics.step) / static_cast<double>(steps_);
  const std::string status = fmt::format(
      "step {}/{}  loss {:.4f}  {:.0f} tokens/s  {} left", metrics.step, steps_, metrics.loss,
      static_cast<double>(tokens_) / seconds_, clock_time(seconds_ * (1 - done) / done));
  if (terminal_) {
    constexpr int kWidth = 16;  // Keeps the line within 80 columns.
    const std::string filled(static_cast<std::size_t>(done * kWidth), '#');
    fmt::print(stderr, "\r[{:-<{}}] {}\x1b[K", filled, kWidth, status);
    line_open_ = true;
  } else {
    fmt::print(stderr, "{}\n", status);
  }
}

}  // namespace gradatim::cli

#include "cli/progress.h"

#include <fmt/format.h>

#include <cmath>

namespace gradatim::cli {
namespace {

// "4:05" or "1:04:05".
std::string clock_time(double seconds) {
  const std::int64_t whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

void Progress::start(std::int64_t steps_done, std::int64_t steps) {
  first_ = steps_done + 1;
  steps_ = steps;
}

void Progress::note(std::string_view text) {
  if (is_shown_) bar_.note(text);
}

void Progress::update(const trainer::Metrics& metrics) {
  if (!is_shown_) return;
  seconds_ += metrics.seconds;
  tokens_ += metrics.tokens;
  if (metrics.step > first_ && metrics.step < steps_ && !bar_.is_due()) return;

  const double done = static_cast<double>(metrics.step) / static_cast<double>(steps_);
  const double seconds_left = seconds_ * static_cast<double>(steps_ - metrics.step) /
                              static_cast<double>(metrics.step - first_ + 1);
  const std::string status =
      fmt::format("step {}/{}  loss {:.4f}  {:.0f} tokens/s  {} left", metrics.step, steps_,
                  metrics.loss, static_cast<double>(tokens_) / seconds_, clock_time(seconds_left));
  bar_.show(done, status);
}

}  // namespace gradatim::cli

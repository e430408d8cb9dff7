#include "hub/progress_bar.h"

#include <fmt/format.h>

#include <cstdio>
#include <utility>

#include "base/os.h"

namespace gradatim::hub {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval(100);
constexpr int kBarWidth = 16;  // Keeps the line within 80 columns.

void write_to_stderr(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

ProgressBar::ProgressBar(std::chrono::seconds line_interval)
    : is_terminal_(os::stderr_is_terminal()),
      interval_(is_terminal_ ? kRedrawInterval : line_interval) {}

void ProgressBar::show(double done, std::string_view status) {
  shown_at_ = Clock::now();
  if (!is_terminal_) return note(status);
  const std::string filled(static_cast<std::size_t>(done * kBarWidth), '#');
  write_to_stderr(fmt::format("\r[{:-<{}}] {}\x1b[K", filled, kBarWidth, status));
  is_drawn_ = true;
}

void ProgressBar::note(std::string_view text) {
  end_line();
  write_to_stderr(fmt::format("{}\n", text));
}

void ProgressBar::end_line() {
  if (std::exchange(is_drawn_, false)) write_to_stderr("\n");
}

}  // namespace gradatim::hub

#include "hub/download_progress.h"

#include <fmt/format.h>

#include <cstdio>

#include "base/os.h"
#include "base/units.h"

namespace gradatim::hub {

using namespace std::chrono_literals;

DownloadProgress::DownloadProgress(const std::string& name, std::optional<std::int64_t> size,
                                   std::int64_t held)
    : size_(size), held_at_start_(held), terminal_(os::stderr_is_terminal()) {
  fmt::print(stderr, "Downloading {}{}{}\n", name, size ? " (" + in_units(*size) + ")" : "",
             held > 0 ? ", resuming after " + in_units(held) : "");
}

void DownloadProgress::update(std::int64_t held) {
  const Clock::time_point now = Clock::now();
  const bool completes_bar = line_open_ && held == size_;
  if (now - shown_at_ < (terminal_ ? 100ms : 10s) && !completes_bar) return;
  shown_at_ = now;

  const double seconds = std::chrono::duration<double>(now - start_).count();
  const double rate = static_cast<double>(held - held_at_start_) / seconds;
  std::string status =
      fmt::format("{} at {}/s", in_units(held), in_units(static_cast<std::int64_t>(rate)));
  if (size_ > 0) status = fmt::format("{:3}%  {}", held * 100 / *size_, status);
  if (!terminal_) return fmt::print(stderr, "  {}\n", status);

  constexpr std::int64_t kWidth = 32;
  const std::string filled(size_ > 0 ? held * kWidth / *size_ : 0, '#');
  fmt::print(stderr, "\r[{:-<{}}] {}\x1b[K", filled, kWidth, status);
  line_open_ = true;
}

void DownloadProgress::end_line() {
  if (line_open_) std::fputc('\n', stderr);
  line_open_ = false;
}

}  // namespace gradatim::hub

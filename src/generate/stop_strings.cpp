#include "generate/stop_strings.h"

#include <algorithm>

namespace gradatim::generate {

std::string StopStrings::add(std::string_view piece) {
  const std::string text = held_ + std::string(piece);
  std::size_t end = std::string::npos;
  for (const std::string& stop : strings_) end = std::min(end, text.find(stop));
  is_stopped_ = end != std::string::npos;
  if (!is_stopped_) {
    const auto may_start_here = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(text).substr(end));
    };
    end = 0;
    while (end < text.size() && std::ranges::none_of(strings_, may_start_here)) ++end;
  }
  held_ = is_stopped_ ? "" : text.substr(end);
  return text.substr(0, end);
}

bool StopStrings::would_stop(std::string_view piece) const {
  StopStrings trial = *this;
  trial.add(piece);
  return trial.is_stopped();
}

}  // namespace gradatim::generate

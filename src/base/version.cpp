#include "base/version.h"

#include <gradatim/base.h>

#include <charconv>

namespace gradatim {

std::string_view version() { return GRADATIM_VERSION; }

std::optional<std::vector<std::uint64_t>> parse_version(std::string_view text) {
  std::vector<std::uint64_t> numbers;
  const char* const end = text.data() + text.size();
  for (const char* next = text.data();;) {
    const auto [stop, error] = std::from_chars(next, end, numbers.emplace_back());
    if (error != std::errc() || (stop != end && *stop != '.')) return std::nullopt;
    if (stop == end) break;
    next = stop + 1;
  }
  while (!numbers.empty() && numbers.back() == 0) numbers.pop_back();
  return numbers;
}

}  // namespace gradatim

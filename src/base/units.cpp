#include "base/units.h"

#include <fmt/format.h>

#include <array>
#include <cctype>
#include <charconv>

namespace gradatim {

std::string in_units(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB"}) {
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
    amount /= 1024;
  }
  return fmt::format("{:.2f} GiB", amount);
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::optional<std::int64_t> parse_bytes(std::string_view text) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>({{"b", 1},
                                                                              {"kib", 0x1p10},
                                                                              {"mib", 0x1p20},
                                                                              {"gib", 0x1p30},
                                                                              {"tib", 0x1p40},
                                                                              {"kb", 1e3},
                                                                              {"mb", 1e6},
                                                                              {"gb", 1e9},
                                                                              {"tb", 1e12}});
  double amount = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] =
      std::from_chars(end - text.size(), end, amount, std::chars_format::fixed);
  std::string unit(stop, end);
  std::erase(unit, ' ');
  for (char& c : unit) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const auto& [name, size] : kUnits) {
    const double bytes = amount * size;
    if (error == std::errc() && unit == name && bytes >= 1 && bytes < 0x1p62)
      return static_cast<std::int64_t>(bytes);
  }
  return std::nullopt;
}

}  // namespace gradatim

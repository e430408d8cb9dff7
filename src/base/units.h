#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace gradatim {

// "12 B", "1.5 MiB".
std::string in_units(std::int64_t bytes);

// "1 thread", "4 threads".
std::string counted(std::int64_t count, std::string_view noun);

// "2400MiB", "1.5 GB": a number and a unit from B to TiB, in any letter case.
std::optional<std::int64_t> parse_bytes(std::string_view text);

}  // namespace gradatim

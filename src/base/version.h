#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace gradatim {

// The numbers of a version such as "2.10", which compare as versions do: zeros at the end are
// dropped. Nothing if the text is anything else.
std::optional<std::vector<std::uint64_t>> parse_version(std::string_view text);

}  // namespace gradatim

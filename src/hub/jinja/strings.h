// Python's string operations, which count characters, on valid UTF-8.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradatim::hub::jinja {

inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

std::vector<std::string_view> characters(std::string_view text);

// Without the leading or trailing characters that are in `set`, or else are white space.
std::string_view lstrip(std::string_view text, std::optional<std::string_view> set = {});
std::string_view rstrip(std::string_view text, std::optional<std::string_view> set = {});

// Cuts at the first `limit` separators, or at all of them if it is negative.
std::vector<std::string_view> split(std::string_view text, std::string_view separator,
                                    std::int64_t limit);

}  // namespace gradatim::hub::jinja

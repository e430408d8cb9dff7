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
char32_t code_point(std::string_view character);
bool is_printable(char32_t code);

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
// The first character in upper case, and the rest in lower.
std::string capitalized(std::string_view text);
// Capitalizes each word. A word starts after any character for which `divides` holds.
std::string titled(std::string_view text, bool (*divides)(std::string_view character));
bool is_space(std::string_view character);
bool is_uncased(std::string_view character);

std::string escape_html(std::string_view text);

// Without the leading or trailing characters that are in `set`, or else are white space.
std::string_view lstrip(std::string_view text, std::optional<std::string_view> set = {});
std::string_view rstrip(std::string_view text, std::optional<std::string_view> set = {});

// Cuts at the first `limit` separators, or at all of them if it is negative.
std::vector<std::string_view> split(std::string_view text, std::string_view separator,
                                    std::int64_t limit);
// The same at runs of white space, with no empty parts.
std::vector<std::string_view> split_words(std::string_view text, std::int64_t limit);
// At every kind of line end. A last line that is empty is left out.
std::vector<std::string_view> split_lines(std::string_view text);

}  // namespace gradatim::hub::jinja

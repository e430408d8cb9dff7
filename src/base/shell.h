#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace gradatim {

// For a command that a message suggests: quoted, if a shell would take it for more than a word.
inline std::string for_shell(std::string_view word) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("_-+=.,/:@").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

}  // namespace gradatim

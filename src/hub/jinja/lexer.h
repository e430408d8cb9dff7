#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace gradatim::hub::jinja {

struct Token {
  // Words are names and keywords. Symbols are operators, brackets, and {{ }} {% %}.
  enum class Kind : std::uint8_t { text, word, symbol, string, integer, real, end };

  Kind kind;
  std::string text;
  int line;
};

// Drops comments, and the white space that `-`, trim_blocks and lstrip_blocks remove. The last
// token is `end`. An Error starts with the line.
std::vector<Token> lex(std::string_view source);

}  // namespace gradatim::hub::jinja

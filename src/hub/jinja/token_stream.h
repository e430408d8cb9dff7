#pragma once

#include <algorithm>

#include "base/error.h"
#include "hub/jinja/lexer.h"
#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {

// The parsers' place in a template.
class TokenStream {
 public:
  explicit TokenStream(std::string_view source) : tokens_(lex(source)) {}

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& take() { return tokens_[std::min(next_++, tokens_.size() - 1)]; }

  // These match words and symbols, never a string or a text that is spelled the same.
  bool sees(std::string_view spelling, std::size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::word || token.kind == Token::Kind::symbol) &&
           token.text == spelling;
  }
  bool accept(std::string_view spelling) {
    if (!sees(spelling)) return false;
    ++next_;
    return true;
  }
  void expect(std::string_view spelling) {
    if (!accept(spelling)) fail_expecting("'" + std::string(spelling) + "'");
  }

  const std::string& take_name() {
    if (peek().kind != Token::Kind::word) fail_expecting("a name");
    return take().text;
  }

  // Elements with commas between them, and perhaps after the last.
  void for_each_until(std::string_view closing, const auto& parse_element) {
    while (!accept(closing)) {
      parse_element();
      if (!accept(",")) return expect(closing);
    }
  }

  [[noreturn]] void fail_expecting(std::string_view expected) const {
    if (peek().kind == Token::Kind::end) fail("expected {} before the end", expected);
    fail("expected {}, not '{:.40}'", expected, peek().text);
  }

 private:
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
};

inline void check_depth(int depth) {
  if (depth > kMaxDepth) fail("it nests more than {} levels deep", kMaxDepth);
}

}  // namespace gradatim::hub::jinja

#include "ir/scanner.h"

#include <algorithm>

#include "base/error.h"
#include "ir/literal.h"

namespace gradatim::ir {

Scanner::Scanner(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text_ = rest_ = text;
  advance(0);
}

void Scanner::advance(std::size_t count) {
  rest_.remove_prefix(count);
  while (true) {
    if (rest_.starts_with("//")) {
      rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
    } else if (at(' ') || at('\t') || at('\r') || (at('\n') && open_brackets_ > 0)) {
      rest_.remove_prefix(1);
    } else {
      return;
    }
  }
}

bool Scanner::accept(char c) {
  if (!at(c)) return false;
  if (c == '(' || c == '[') ++open_brackets_;
  if (c == ')' || c == ']') --open_brackets_;
  advance(1);
  return true;
}

void Scanner::expect(char c) {
  if (!accept(c)) fail_expecting(std::string{'\'', c, '\''});
}

std::string_view Scanner::next_word() const {
  return {rest_.begin(), std::ranges::find_if_not(rest_, is_word_character)};
}

std::string_view Scanner::word(std::string_view what) {
  const std::string_view word = next_word();
  if (word.empty()) fail_expecting(what);
  advance(word.size());
  return word;
}

bool Scanner::accept_word(std::string_view word) {
  if (next_word() != word) return false;
  advance(word.size());
  return true;
}

std::string Scanner::string() {
  if (!at('"')) fail_expecting("a string");
  std::string text;
  try {
    text = take_quoted(rest_);
  } catch (const Error& error) {
    fail_at(place(), error.what());
  }
  advance(0);
  return text;
}

void Scanner::fail_at(std::size_t place, std::string_view message) const {
  int line = 1;
  int column = 1;
  for (const char c : text_.substr(0, place)) {
    if (c == '\n') {
      ++line;
      column = 1;
    } else if ((c & 0xc0) != 0x80) {  // The later bytes of a UTF-8 character take no column.
      ++column;
    }
  }
  fail("line {}, column {}: {}", line, column, message);
}

void Scanner::fail_expecting(std::string_view what) const {
  std::string found = quote(next_word().empty() ? rest_.substr(0, 1) : next_word());
  if (at_end()) found = "the end of the text";
  if (at('\n')) found = "the end of the line";
  fail_at(place(), "expected " + std::string(what) + ", but found " + found);
}

}  // namespace gradatim::ir

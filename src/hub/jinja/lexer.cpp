#include "hub/jinja/lexer.h"

#include <unicode/utf8.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "hub/jinja/strings.h"
#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {
namespace {

using enum Token::Kind;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_part(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
}

// Whether `rest`, which follows a `{%`, is just this name and a closing.
bool is_bare_tag(std::string_view rest, std::string_view name) {
  rest = lstrip(rest);
  if (!rest.starts_with(name)) return false;
  rest = lstrip(rest.substr(name.size()));
  return rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() {
    try {
      for (read_text(); !rest_.empty(); read_text()) read_tag();
    } catch (const Error& error) {
      fail("line {}: {}", line_, error.what());
    }
    add(end, "");
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  std::string_view take_while(bool (*belongs)(char)) {
    return take(std::ranges::find_if_not(rest_, belongs) - rest_.begin());
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }

  void skip_space() { take(rest_.size() - lstrip(rest_).size()); }

  std::size_t next_tag() const {
    std::size_t at = rest_.find('{');
    while (at < rest_.size() - 1 && rest_.substr(at + 1, 1).find_first_of("{%#") != 0) {
      at = rest_.find('{', at + 1);
    }
    return at < rest_.size() - 1 ? at : rest_.size();
  }

  void read_text() {
    if (!rest_.empty()) read_text_until(next_tag());
  }

  void read_text_until(std::size_t tag) {
    const bool starts_line = at_line_start_;
    std::string_view kept = take(tag);
    const std::string_view sign = rest_.size() > 2 ? rest_.substr(2, 1) : "";
    if (sign == "-") {
      kept = rstrip(kept);
    } else if (!rest_.empty() && !rest_.starts_with("{{") && sign != "+") {
      const std::size_t last_line = kept.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && lstrip(kept.substr(last_line)).empty()) {
        kept = kept.substr(0, last_line);
      }
    }
    if (!kept.empty()) add(text, kept);
  }

  void read_tag() {
    const std::string_view opening = take(2);
    if (!accept("-")) accept("+");
    if (opening == "{#") return skip_comment();
    const std::string_view closing = opening == "{{" ? "}}" : "%}";
    if (opening == "{%" && accept_raw_tag("raw")) return read_raw();
    add(symbol, opening);
    open_braces_ = 0;
    for (skip_space(); open_braces_ > 0 || !accept_closing(closing); skip_space()) {
      if (rest_.empty()) fail("'{}' is never closed", opening);
      read_token();
    }
    add(symbol, closing);
  }

  bool accept_raw_tag(std::string_view name) {
    if (!is_bare_tag(rest_, name)) return false;
    skip_space();
    take(name.size());
    skip_space();
    return true;
  }

  void read_raw() {
    // trim_blocks does not apply to the opening tag.
    if (!accept("%}")) accept_closing("%}");
    std::size_t at = 0;
    for (;; at += 2) {
      at = rest_.find("{%", at);
      if (at == std::string_view::npos) fail("'raw' is never closed");
      if (is_bare_tag(lstrip(rest_.substr(at + 2), "-+"), "endraw")) break;
    }
    read_text_until(at);
    take(rest_.find("endraw"));
    accept_raw_tag("endraw");
    accept_closing("%}");
  }

  void skip_comment() {
    const std::size_t size = rest_.find("#}");
    if (size == std::string_view::npos) fail("a comment is never closed");
    take(size > 0 ? size - 1 : 0);
    if (!accept_closing("#}")) {
      take(1);
      accept_closing("#}");
    }
  }

  bool accept_closing(std::string_view closing) {
    const bool is_block = closing != "}}";
    if (accept("-" + std::string(closing))) {
      skip_space();
      return true;
    }
    if (is_block && accept("+" + std::string(closing))) return true;
    if (!accept(closing)) return false;
    if (is_block) accept("\n");
    return true;
  }

  void read_token() {
    const char first = rest_.front();
    if (first == '"' || first == '\'') return read_string();
    if (is_digit(first)) return read_number();
    if (is_word_part(first)) return add(word, take_while(is_word_part));
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return add(symbol, pair);
    }
    if (std::string_view("+-*/%~<>=()[]{}.,:|").find(first) == std::string_view::npos) {
      fail("unexpected {:?}", rest_.substr(0, 1));
    }
    if (first == '{') ++open_braces_;
    if (first == '}') --open_braces_;
    add(symbol, take(1));
  }

  void read_number() {
    // The digits in `pairs.0.1` are two subscripts.
    const bool is_subscript = tokens_.back().kind == symbol && tokens_.back().text == ".";
    std::string digits(take_while(is_word_part));
    const auto take_part_after = [&](std::string_view signs) {
      if (is_subscript || rest_.size() < 2 || !is_digit(rest_[1])) return;
      if (signs.find(rest_[0]) == std::string_view::npos) return;
      digits += take(1);
      digits += take_while(is_word_part);
    };
    take_part_after(".");
    if (digits.ends_with('e') || digits.ends_with('E')) take_part_after("+-");
    add(digits.find_first_of(".eE") == std::string::npos ? integer : real, digits);
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string value;
    while (!accept(quote)) {
      if (rest_.empty()) fail("a string is never closed");
      value += accept("\\") ? read_escape() : std::string(take(1));
    }
    add(string, value);
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "nrtabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\r\t\a\b\f\v\\'\"";
    const std::string_view letter = take(1);
    if (letter.empty() || letter == "\n") return "";
    if (letter == "x") return read_code_point(2);
    if (letter == "u") return read_code_point(4);
    if (letter == "U") return read_code_point(8);
    const std::size_t index = kLetters.find(letter);
    if (index != std::string_view::npos) return {kMeanings[index]};
    if (is_digit(letter[0]) || letter == "N" || (letter[0] & 0x80) != 0)
      fail("the escape of {:?} is not supported", letter);
    return "\\" + std::string(letter);
  }

  std::string read_code_point(std::size_t size) {
    const std::string digits(take(size));
    UChar32 code = -1;
    const char* stop = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (stop != digits.data() + size || code < 0 || code > 0x10FFFF || U_IS_SURROGATE(code)) {
      fail("the escape of {:?} is no character", digits);
    }
    std::string bytes(U8_LENGTH(code), '\0');
    std::size_t end = 0;
    U8_APPEND_UNSAFE(bytes, end, code);
    return bytes;
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  // Inside a mapping, }} ends no tag.
  int open_braces_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) {
  // Jinja reads every line end as LF, and drops the last.
  std::string unified;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") unified += source[i] == '\r' ? '\n' : source[i];
  }
  if (unified.ends_with('\n')) unified.pop_back();
  return Lexer(unified).run();
}

}  // namespace gradatim::hub::jinja

// The pieces of a page. The types ensure that text is escaped before it enters markup.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace gradatim::trainer {

class Html {
 public:
  Html() = default;

  // Fills a pattern of markup. Each argument is Html, a number, or text that is escaped.
  template <class... Args>
  explicit Html(const char* pattern, const Args&... args)
      : markup_(fmt::format(fmt::runtime(pattern), safe(args)...)) {}

  // Markup as it stands, braces and all.
  static Html literal(const char* markup) {
    Html html;
    html.markup_ = markup;
    return html;
  }

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

  const std::string& markup() const { return markup_; }

 private:
  static const std::string& safe(const Html& html) { return html.markup_; }
  static std::string safe(std::string_view text);
  template <class Number>
    requires std::is_arithmetic_v<Number> && (!std::is_same_v<Number, char>)
  static Number safe(Number number) {
    return number;
  }

  std::string markup_;
};

// A whole document, in light or dark as the reader prefers.
Html page(std::string_view title, const Html& body);

}  // namespace gradatim::trainer

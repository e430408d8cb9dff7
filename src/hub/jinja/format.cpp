#include "hub/jinja/format.h"

#include <fmt/format.h>

#include "base/error.h"
#include "hub/jinja/repr.h"

namespace gradatim::hub::jinja {
namespace {

const Value& format_argument(std::span<const Value> arguments, std::size_t index) {
  if (index >= arguments.size()) fail("a format string has too few arguments");
  return arguments[index];
}

}  // namespace

std::string percent_format(std::string_view format, std::span<const Value> arguments) {
  std::string text;
  std::size_t used = 0;
  for (std::size_t i = 0; i < format.size(); ++i) {
    if (format[i] != '%') {
      text += format[i];
      continue;
    }
    const std::string_view letter = format.substr(++i, 1);
    if (letter == "%") {
      text += '%';
    } else if (letter == "s") {
      text += format_argument(arguments, used++).text();
    } else if (letter == "r") {
      text += repr(format_argument(arguments, used++));
    } else if (letter == "d") {
      text += std::to_string(format_argument(arguments, used++).integer());
    } else {
      refuse(fmt::format("the format {:?} after a '%'", letter));
    }
    check_size(std::ssize(text));
  }
  if (used < arguments.size()) fail("a format string has too many arguments");
  return text;
}

std::string brace_format(std::string_view format, std::span<const Value> arguments,
                         const Variables& keywords) {
  std::string text;
  std::size_t used = 0;
  for (std::size_t i = 0; i < format.size(); ++i) {
    const std::string_view pair = format.substr(i, 2);
    if (pair == "{{" || pair == "}}") {
      text += format[i++];
    } else if (format[i] == '{') {
      const std::size_t end = format.find('}', i);
      if (end == std::string_view::npos) fail("a format string never closes a '{{'");
      const std::string_view field = format.substr(i + 1, end - i - 1);
      if (field.empty()) {
        text += format_argument(arguments, used++).text();
      } else if (field.size() == 1 && field[0] >= '0' && field[0] <= '9') {
        text += format_argument(arguments, field[0] - '0').text();
      } else if (const Value* named = find_variable(keywords, field)) {
        text += named->text();
      } else {
        refuse(fmt::format("the format field {:?}", field));
      }
      check_size(std::ssize(text));
      i = end;
    } else {
      text += format[i];
    }
  }
  return text;
}

}  // namespace gradatim::hub::jinja

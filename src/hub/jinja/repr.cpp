#include "hub/jinja/repr.h"

#include <fmt/format.h>

#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace {

// The shortest digits that read back the same, with ".0" after a whole number.
std::string real_repr(double number) {
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

std::string escape_of(char32_t character) {
  const auto code = static_cast<std::uint32_t>(character);
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return code < 0x100     ? fmt::format("\\x{:02x}", code)
         : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                          : fmt::format("\\U{:08x}", code);
}

std::string string_repr(std::string_view text) {
  const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  std::string result(1, quote);
  for (const std::string_view character : characters(text)) {
    if (character[0] == quote || character[0] == '\\') result += '\\';
    if (const char32_t code = code_point(character); is_printable(code)) {
      result += character;
    } else {
      result += escape_of(code);
    }
  }
  return result + quote;
}

std::string repr_each(const auto& elements, const auto& repr_one) {
  std::string text;
  for (const auto& element : elements) {
    if (!text.empty()) text += ", ";
    text += repr_one(element);
    check_size(std::ssize(text));
  }
  return text;
}

std::string entry_repr(const Mapping::value_type& entry) {
  return repr(entry.first) + ": " + repr(entry.second);
}

}  // namespace

std::string repr(const Value& value) {
  using enum Value::Kind;
  if (value.is(Value::Subtype::tuple))
    return "(" + repr_each(value.list(), repr) + (value.length() == 1 ? ",)" : ")");
  if (value.is(Value::Subtype::plain)) {
    switch (value.kind()) {
      case undefined: return "Undefined";
      case none: return "None";
      case boolean: return value.truth() ? "True" : "False";
      case integer: return std::to_string(value.integer());
      case real: return real_repr(value.real());
      case string: return string_repr(value.string());
      case list: return "[" + repr_each(value.list(), repr) + "]";
      case mapping: return "{" + repr_each(value.mapping(), entry_repr) + "}";
      default: break;
    }
  }
  if (value.is(string)) return "Markup(" + string_repr(value.string()) + ")";
  refuse("printing " + value.description());
}

}  // namespace gradatim::hub::jinja

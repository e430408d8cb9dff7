#include "ir/literal.h"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace gradatim::ir {
namespace {

constexpr std::uint64_t kSign = std::uint64_t{1} << 63;
constexpr std::uint64_t kFraction = (std::uint64_t{1} << 52) - 1;
constexpr std::uint64_t kQuiet = std::uint64_t{1} << 51;

// All of `text` as a number.
template <class T, class... Base>
std::optional<T> read(std::string_view text, Base... base) {
  T value{};
  const char* last = std::to_address(text.end());
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), last, value, base...);
  return error == std::errc{} && end == last ? std::optional(value) : std::nullopt;
}

std::optional<double> read_nan(bool negative, std::string_view suffix) {
  std::uint64_t fraction = kQuiet;
  if (!suffix.empty()) {
    fraction = suffix[0] == '.' ? read<std::uint64_t>(suffix.substr(1), 16).value_or(0) : 0;
  }
  if (fraction == 0 || fraction > kFraction) return std::nullopt;
  return std::bit_cast<double>((negative ? kSign : 0) | ~(kSign | kFraction) | fraction);
}

bool is_integer_word(std::string_view word) {
  return word.find_first_not_of("-0123456789") == std::string_view::npos;
}

}  // namespace

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '.' || c == '+' || c == '-';
}

std::string spell_real(double value) {
  if (std::isnan(value)) {
    const std::uint64_t fraction = std::bit_cast<std::uint64_t>(value) & kFraction;
    const std::string nan = std::signbit(value) ? "-nan" : "nan";
    return fraction == kQuiet ? nan : fmt::format("{}.{:x}", nan, fraction);
  }
  const std::string digits = fmt::format("{}", value);
  return is_integer_word(digits) ? digits + ".0" : digits;
}

std::optional<Attribute> read_number(std::string_view word) {
  if (is_integer_word(word)) return read<std::int64_t>(word);
  const bool negative = word.starts_with('-');
  const std::string_view magnitude = word.substr(negative ? 1 : 0);
  if (magnitude.starts_with("nan")) return read_nan(negative, magnitude.substr(3));
  return read<double>(word);
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      quoted += fmt::format("\\x{:02x}", byte);
    } else {
      if (c == '"' || c == '\\') quoted += '\\';
      quoted += c;
    }
  }
  return quoted + '"';
}

std::string take_quoted(std::string_view& text) {
  std::string result;
  for (std::size_t i = 1; i < text.size() && text[i] != '\n'; ++i) {
    const std::string_view rest = text.substr(i + 1);
    if (text[i] == '"') {
      text = rest;
      return result;
    }
    if (text[i] != '\\') {
      result += text[i];
    } else if (rest.starts_with('"') || rest.starts_with('\\')) {
      result += text[++i];
    } else {
      const auto byte =
          rest.starts_with('x') ? read<unsigned char>(rest.substr(1, 2), 16) : std::nullopt;
      if (!byte) fail(R"(a string knows only the escapes \", \\ and \xNN)");
      result += static_cast<char>(*byte);
      i += 3;
    }
  }
  fail("this string has no closing quote");
}

}  // namespace gradatim::ir

#include "hub/jinja/strings.h"

#include <unicode/bytestream.h>
#include <unicode/casemap.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>

#include "base/error.h"
#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {
namespace {

std::string_view first_character(std::string_view text) {
  return {text.begin(), std::find_if(text.begin() + 1, text.end(), starts_character)};
}

std::string_view last_character(std::string_view text) {
  return {std::find_if(text.rbegin(), text.rend(), starts_character).base() - 1, text.end()};
}

bool is_stripped(std::string_view character, std::optional<std::string_view> set) {
  return set ? set->find(character) != std::string_view::npos : is_space(character);
}

bool ends_line(std::string_view character) {
  constexpr std::u32string_view kLineEnds = U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029";
  return kLineEnds.find(code_point(character)) != std::u32string_view::npos;
}

using CaseChange = void(const char*, std::uint32_t, icu::StringPiece, icu::ByteSink&, icu::Edits*,
                        UErrorCode&);

std::string change_case(std::string_view text, CaseChange* change) {
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  UErrorCode status = U_ZERO_ERROR;
  change(/*locale=*/"", 0, {text.data(), static_cast<std::int32_t>(text.size())}, sink, nullptr,
         status);
  if (U_FAILURE(status)) fail("cannot change the case of a text: {}", u_errorName(status));
  return result;
}

void add_part(std::vector<std::string_view>& parts, std::string_view part) {
  parts.push_back(part);
  check_size(std::ssize(parts) * std::int64_t{sizeof(Value)});
}

}  // namespace

std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> result;
  for (; !text.empty(); text.remove_prefix(result.back().size())) {
    result.push_back(first_character(text));
  }
  return result;
}

char32_t code_point(std::string_view character) {
  UChar32 code = 0;
  int at = 0;
  U8_NEXT_UNSAFE(character, at, code);
  return code;
}

bool is_printable(char32_t code) {
  return code == ' ' || (U_GET_GC_MASK(code) & (U_GC_C_MASK | U_GC_Z_MASK)) == 0;
}

// As str.isspace has it, which is wider than Unicode's own property.
bool is_space(std::string_view character) {
  const UChar32 code = code_point(character);
  const UCharDirection direction = u_charDirection(code);
  return u_charType(code) == U_SPACE_SEPARATOR || direction == U_WHITE_SPACE_NEUTRAL ||
         direction == U_BLOCK_SEPARATOR || direction == U_SEGMENT_SEPARATOR;
}

bool is_uncased(std::string_view character) {
  return u_hasBinaryProperty(code_point(character), UCHAR_CASED) == 0;
}

std::string to_lower(std::string_view text) { return change_case(text, icu::CaseMap::utf8ToLower); }
std::string to_upper(std::string_view text) { return change_case(text, icu::CaseMap::utf8ToUpper); }

std::string capitalized(std::string_view text) {
  if (text.empty()) return "";
  const std::string_view first = first_character(text);
  return to_upper(first) + to_lower(text.substr(first.size()));
}

std::string titled(std::string_view text, bool (*divides)(std::string_view character)) {
  std::string result;
  bool starts_word = true;
  for (const std::string_view character : characters(text)) {
    result += starts_word ? to_upper(character) : to_lower(character);
    starts_word = divides(character);
  }
  return result;
}

std::string escape_html(std::string_view text) {
  std::string result;
  for (const char c : text) {
    switch (c) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&#34;"; break;
      case '\'': result += "&#39;"; break;
      default: result += c;
    }
  }
  return result;
}

std::string_view lstrip(std::string_view text, std::optional<std::string_view> set) {
  while (!text.empty() && is_stripped(first_character(text), set)) {
    text.remove_prefix(first_character(text).size());
  }
  return text;
}

std::string_view rstrip(std::string_view text, std::optional<std::string_view> set) {
  while (!text.empty() && is_stripped(last_character(text), set)) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separator,
                                    std::int64_t limit) {
  if (separator.empty()) refuse("an empty separator");
  std::vector<std::string_view> parts;
  while (std::ssize(parts) != limit) {
    const std::size_t at = text.find(separator);
    if (at == std::string_view::npos) break;
    add_part(parts, text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(text);
  return parts;
}

std::vector<std::string_view> split_words(std::string_view text, std::int64_t limit) {
  std::vector<std::string_view> parts;
  for (text = lstrip(text); !text.empty(); text = lstrip(text.substr(parts.back().size()))) {
    std::string_view rest = std::ssize(parts) == limit ? "" : text;
    while (!rest.empty() && !is_space(first_character(rest)))
      rest.remove_prefix(first_character(rest).size());
    add_part(parts, text.substr(0, text.size() - rest.size()));
  }
  return parts;
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view rest = text;
    while (!rest.empty() && !ends_line(first_character(rest)))
      rest.remove_prefix(first_character(rest).size());
    add_part(lines, text.substr(0, text.size() - rest.size()));
    if (rest.empty()) break;
    text = rest.substr(rest.starts_with("\r\n") ? 2 : first_character(rest).size());
  }
  return lines;
}

}  // namespace gradatim::hub::jinja

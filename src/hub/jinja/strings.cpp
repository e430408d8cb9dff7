#include "hub/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>

#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {
namespace {

std::string_view first_character(std::string_view text) {
  return {text.begin(), std::find_if(text.begin() + 1, text.end(), starts_character)};
}

std::string_view last_character(std::string_view text) {
  return {std::find_if(text.rbegin(), text.rend(), starts_character).base() - 1, text.end()};
}

// As str.isspace has it, which is wider than Unicode's own property.
bool is_space(std::string_view character) {
  utf8proc_int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(character.data()),
                   std::ssize(character), &code);
  const utf8proc_property_t& property = *utf8proc_get_property(code);
  return property.category == UTF8PROC_CATEGORY_ZS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_B ||
         property.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

bool is_stripped(std::string_view character, std::optional<std::string_view> set) {
  return set ? set->find(character) != std::string_view::npos : is_space(character);
}

}  // namespace

std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> result;
  for (; !text.empty(); text.remove_prefix(result.back().size())) {
    result.push_back(first_character(text));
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
    parts.push_back(text.substr(0, at));
    check_size(std::ssize(parts) * std::int64_t{sizeof(Value)});
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(text);
  return parts;
}

}  // namespace gradatim::hub::jinja

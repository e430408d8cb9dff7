#include "export/json_field.h"

#include <fmt/format.h>

#include <utility>

#include "base/error.h"

namespace gradatim {

nlohmann::json parse_json(std::string_view text, int max_depth) {
  // The parser's own hook for this takes quadratic time on a long list of objects.
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > max_depth) fail("it nests more than {} deep", max_depth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }

  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    fail("it is not valid JSON, at byte {}", error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    fail("it holds a number that is out of range");
  }
}

JsonField JsonField::operator[](const std::string& key) const {
  if (!has(key)) refuse(fmt::format("has no {:?}", key));
  return JsonField(value_->at(key), path_.empty() ? key : path_ + "." + key);
}

std::vector<JsonField> JsonField::list() const {
  if (!value_->is_array()) refuse("must be a list");
  std::vector<JsonField> elements;
  for (const nlohmann::json& element : *value_) {
    elements.emplace_back(element, fmt::format("{}[{}]", path_, elements.size()));
  }
  return elements;
}

const std::string& JsonField::text() const {
  if (!value_->is_string()) refuse("must be a string");
  return value_->get_ref<const std::string&>();
}

std::int64_t JsonField::count() const {
  if (!value_->is_number_unsigned() || !std::in_range<std::int64_t>(value_->get<std::uint64_t>())) {
    refuse("must be a whole number from 0 to 2^63 - 1");
  }
  return value_->get<std::int64_t>();
}

bool JsonField::flag(const std::string& key) const {
  if (!has(key)) return false;
  const JsonField field = (*this)[key];
  if (!field.value_->is_boolean()) field.refuse("must be true or false");
  return field.value_->get<bool>();
}

void JsonField::refuse(std::string_view fault) const {
  fail("{} {}", path_.empty() ? "it" : path_, fault);
}

}  // namespace gradatim

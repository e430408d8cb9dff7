#include "data/fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {

std::string plain_name(std::string_view name) {
  std::string plain(hub::trim_start(hub::trim_end(name)));
  for (char& c : plain) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return plain;
}

std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words;
  unsigned char last = 0;
  for (const unsigned char c : name) {
    if (std::isalpha(c) != 0) {
      if (std::isalpha(last) == 0 || (std::islower(last) != 0 && std::isupper(c) != 0))
        words.emplace_back();
      words.back() += static_cast<char>(std::tolower(c));
    }
    last = c;
  }
  return words;
}

bool is_empty(const OrderedJson& value) {
  return value.is_string() ? hub::trim_start(value.get_ref<const std::string&>()).empty()
                           : value.empty();
}

Fields::Fields(const OrderedJson& object) {
  for (const auto& [key, value] : object.get_ref<const OrderedJson::object_t&>())
    fields_.push_back({key, plain_name(key), &value});
}

bool Fields::lists(std::string_view name) const {
  return std::ranges::find(fields_, name, &Field::name) != fields_.end();
}

const OrderedJson* Fields::find(std::string_view name) const {
  const OrderedJson* found = nullptr;
  for (const Field& field : fields_) {
    if (field.name != name || field.value->is_null()) continue;
    if (found != nullptr) fail("'{}' is given twice; keep one", name);
    found = field.value;
  }
  return found;
}

const char* Fields::first_of(std::span<const char* const> names) const {
  auto found = std::ranges::find_if(names, [&](const char* name) { return find(name) != nullptr; });
  if (found == names.end())
    found = std::ranges::find_if(names, [&](const char* name) { return lists(name); });
  return found == names.end() ? nullptr : *found;
}

const OrderedJson* Fields::take(std::string_view name) {
  for (Field& field : fields_) field.is_taken |= field.name == name;
  return find(name);
}

const OrderedJson& Fields::require(std::string_view name) {
  const OrderedJson* value = take(name);
  if (value == nullptr) fail("'{}' is missing or null; add it, or remove the record", name);
  return *value;
}

std::string Fields::require_text(std::string_view name) {
  const OrderedJson& value = require(name);
  if (value.is_number_integer() || value.is_boolean()) return value.dump();
  if (!value.is_string()) {
    // Parsing has lost how a fraction was spelled: 1.50 is now 1.5.
    fail("'{}' must be a string, not a JSON {}{}", name, value.type_name(),
         value.is_number()   ? "; put it in quotes, or make its column one of strings"
         : value.is_object() ? "; write it as text"
                             : "; join its parts into one");
  }
  return value;
}

std::vector<Fields::Field> Fields::rest() const {
  std::vector<Field> rest;
  std::ranges::copy_if(fields_, std::back_inserter(rest), [](const Field& field) {
    return !field.is_taken && !field.value->is_null();
  });
  return rest;
}

std::string Fields::describe() const {
  std::vector<std::string> names;
  names.reserve(fields_.size());
  for (const Field& field : fields_)
    names.push_back(fmt::format("'{}'{}", field.key, field.value->is_null() ? " (null)" : ""));
  return names.empty() ? "none" : fmt::format("{:.200}", fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace gradatim::data

#include "hub/jinja/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace {

using enum Value::Kind;

constexpr std::array kKindNames = {"an undefined value", "none",     "a boolean", "an integer",
                                   "a fraction",         "a string", "a list",    "a mapping",
                                   "a namespace"};

const char* name_of(Value::Kind kind) { return kKindNames[static_cast<int>(kind)]; }

template <class Fields>
Value find_field(const Fields& fields, const std::string& name) {
  for (const auto& [key, value] : fields) {
    if (key == name) return value;
  }
  return Undefined{name};
}

Value find_element(const List& elements, std::int64_t index) {
  if (index < 0) index += std::ssize(elements);
  return index >= 0 && index < std::ssize(elements) ? elements[index] : Value();
}

// The shortest digits that read back the same, with ".0" after a whole number.
std::string as_in_python(double number) {
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

}  // namespace

void refuse(std::string_view feature) { fail("{} is not supported", feature); }

void check_size(std::int64_t bytes) {
  if (bytes > kMaxValueBytes) fail("it makes more than {} MiB of text", kMaxValueBytes >> 20);
}

Value::Value(std::string text) {
  check_size(bytes_ += std::ssize(text));
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List list) {
  for (const Value& element : list) account_for(element);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Mapping mapping) {
  for (const auto& [key, value] : mapping) {
    bytes_ += std::ssize(key);
    account_for(value);
  }
  data_ = std::make_shared<const Mapping>(std::move(mapping));
}

Value Value::make_namespace() {
  Value value;
  value.data_ = std::make_shared<Variables>();
  return value;
}

void Value::account_for(const Value& element) {
  if (element.is(space)) refuse("a namespace inside another value");
  check_size(bytes_ += element.bytes_);
  depth_ = std::max(depth_, element.depth_ + 1);
  if (depth_ > kMaxDepth) fail("a value nests more than {} levels deep", kMaxDepth);
}

std::string Value::description() const {
  const auto* missing = std::get_if<Undefined>(&data_);
  return missing && !missing->name.empty() ? "the undefined '" + missing->name + "'"
                                           : name_of(kind());
}

void Value::expect(Kind kind) const {
  if (!is(kind)) fail("expected {}, not {}", name_of(kind), description());
}

std::int64_t Value::integer() const {
  if (is(boolean)) return std::get<bool>(data_) ? 1 : 0;
  expect(Kind::integer);
  return std::get<std::int64_t>(data_);
}

double Value::as_real() const {
  return is(real) ? std::get<double>(data_) : static_cast<double>(integer());
}

const std::string& Value::string() const {
  expect(Kind::string);
  return *std::get<Shared<const std::string>>(data_);
}

const List& Value::list() const {
  expect(Kind::list);
  return *std::get<Shared<const List>>(data_);
}

const Mapping& Value::mapping() const {
  expect(Kind::mapping);
  return *std::get<Shared<const Mapping>>(data_);
}

bool Value::truth() const {
  if (is_number() || is(real)) return as_real() != 0;
  if (is(Kind::string)) return !string().empty();
  return is(space) || (!is(none) && length() > 0);
}

std::string Value::text() const {
  switch (kind()) {
    case undefined: return "";
    case none: return "None";
    case boolean: return truth() ? "True" : "False";
    case Kind::integer: return std::to_string(integer());
    case real: return as_in_python(as_real());
    case Kind::string: return string();
    default: refuse("printing " + description());
  }
}

List Value::elements() const {
  List result;
  if (is(Kind::string)) {
    check_size(length() * std::int64_t{sizeof(Value)});
    for (const std::string_view c : characters(string())) result.emplace_back(std::string(c));
  } else if (is(Kind::mapping)) {
    for (const auto& [key, value] : mapping()) result.emplace_back(key);
  } else if (!is(undefined)) {
    result = list();
  }
  return result;
}

std::int64_t Value::length() const {
  if (is(Kind::string)) return std::ranges::count_if(string(), starts_character);
  if (is(Kind::mapping)) return std::ssize(mapping());
  return is(undefined) ? 0 : std::ssize(list());
}

Value Value::at(const Value& key) const {
  if (is(undefined)) fail("cannot look inside {}", description());
  if (key.is_number()) {
    if (is(Kind::list)) return find_element(list(), key.integer());
    if (is(Kind::string)) return find_element(elements(), key.integer());
  } else if (key.is(Kind::string)) {
    if (is(Kind::mapping)) return find_field(mapping(), key.string());
    if (is(space)) return find_field(*std::get<Shared<Variables>>(data_), key.string());
  }
  return Undefined{key.text()};
}

void Value::assign(const std::string& name, const Value& value) const {
  expect(space);
  if (value.is(space)) refuse("a namespace inside another value");
  (*std::get<Shared<Variables>>(data_))[name] = value;
}

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number()) return integer() == other.integer();
  if ((is_number() || is(real)) && (other.is_number() || other.is(real)))
    return as_real() == other.as_real();
  if (kind() != other.kind()) return false;
  switch (kind()) {
    case Kind::string: return string() == other.string();
    case Kind::list: return list() == other.list();
    case Kind::mapping: return std::ranges::is_permutation(mapping(), other.mapping());
    case space:
      return std::get<Shared<Variables>>(data_) == std::get<Shared<Variables>>(other.data_);
    default: return true;
  }
}

}  // namespace gradatim::hub::jinja

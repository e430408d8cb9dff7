#include "hub/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "hub/jinja/repr.h"
#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace {

constexpr std::array kKindNames = {"an undefined value", "none",     "a boolean", "an integer",
                                   "a fraction",         "a string", "a list",    "a mapping",
                                   "a namespace",        "a loop",   "a function"};

const char* name_of(Value::Kind kind) { return kKindNames[static_cast<int>(kind)]; }

void check_storable(const Value& value) {
  if (value.kind() >= Value::Kind::space) refuse(value.description() + " inside another value");
}

Value find_element(const List& elements, std::int64_t index) {
  if (index < 0) index += std::ssize(elements);
  return index >= 0 && index < std::ssize(elements) ? elements[index] : Value();
}

Value find_character(std::string_view text, std::int64_t index) {
  const std::vector<std::string_view> all = characters(text);
  if (index < 0) index += std::ssize(all);
  return index >= 0 && index < std::ssize(all) ? std::string(all[index]) : Value();
}

Value loop_field(const Loop& loop, const std::string& name) {
  const std::int64_t index = loop.index;
  const std::int64_t size = std::ssize(*loop.elements);
  if (name == "first") return index == 0;
  if (name == "last") return index == size - 1;
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "revindex0") return size - index - 1;
  if (name == "revindex") return size - index;
  if (name == "length") return size;
  if (name == "previtem" && index > 0) return (*loop.elements)[index - 1];
  if (name == "nextitem" && index + 1 < size) return (*loop.elements)[index + 1];
  return Undefined{name};
}

// A JSON schema has a key named `items`, so templates do meet these.
bool is_mapping_method(std::string_view name) {
  return name == "items" || name == "keys" || name == "values" || name == "get" || name == "copy";
}

}  // namespace

void refuse(std::string_view feature) { fail("{} is not supported", feature); }

void check_size(std::int64_t bytes) {
  if (bytes > kMaxValueBytes) fail("it makes more than {} MiB of text", kMaxValueBytes >> 20);
}

const Value* find_variable(const Variables& variables, std::string_view name) {
  const auto found = std::ranges::find(variables, name, &Variables::value_type::first);
  return found == variables.end() ? nullptr : &found->second;
}

void set_variable(Variables& variables, std::string_view name, Value value) {
  const auto found = std::ranges::find(variables, name, &Variables::value_type::first);
  (found == variables.end() ? variables.emplace_back(name, Value()) : *found).second =
      std::move(value);
}

void set_key(Mapping& mapping, const Value& key, Value value) {
  const auto found = std::ranges::find(mapping, key, &Mapping::value_type::first);
  (found == mapping.end() ? mapping.emplace_back(key, Value()) : *found).second = std::move(value);
}

Value::Value(std::string text, Subtype subtype) : subtype_(subtype) {
  check_size(bytes_ += std::ssize(text));
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List list, Subtype subtype) : subtype_(subtype) {
  for (const Value& element : list) account_for(element);
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Mapping mapping) {
  for (const auto& [key, value] : mapping) {
    account_for(key);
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
  check_storable(element);
  check_size(bytes_ += element.bytes_);
  depth_ = std::max(depth_, element.depth_ + 1);
  if (depth_ > kMaxDepth) fail("a value nests more than {} levels deep", kMaxDepth);
}

std::string Value::description() const {
  if (is(Subtype::view)) return "a mapping's view";
  if (is(Subtype::generator)) return "a generator";
  const auto* missing = std::get_if<Undefined>(&data_);
  return missing && !missing->name.empty() ? "the undefined '" + missing->name + "'"
                                           : name_of(kind());
}

void Value::expect(Kind kind) const {
  if (!is(kind)) fail("expected {}, not {}", name_of(kind), description());
}

std::int64_t Value::integer() const {
  if (is(Kind::boolean)) return std::get<bool>(data_) ? 1 : 0;
  expect(Kind::integer);
  return std::get<std::int64_t>(data_);
}

double Value::real() const {
  return is(Kind::real) ? std::get<double>(data_) : static_cast<double>(integer());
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

const Loop& Value::loop() const {
  expect(Kind::loop);
  return std::get<Loop>(data_);
}

const Function& Value::function() const {
  expect(Kind::function);
  return std::get<Function>(data_);
}

bool Value::truth() const {
  if (is_number()) return real() != 0;
  if (is(Kind::string)) return !string().empty();
  if (kind() >= Kind::space || is(Subtype::generator)) return true;
  return !is(Kind::none) && length() > 0;
}

std::string Value::text() const {
  return is(Kind::string) ? string() : is(Kind::undefined) ? "" : repr(*this);
}

List Value::elements() const {
  List result;
  if (is(Kind::string)) {
    check_size(length() * std::int64_t{sizeof(Value)});
    for (const std::string_view c : characters(string())) result.emplace_back(std::string(c));
  } else if (is(Kind::mapping)) {
    for (const auto& [key, value] : mapping()) result.push_back(key);
  } else if (!is(Kind::undefined)) {
    result = list();
  }
  return result;
}

std::int64_t Value::length() const {
  if (is(Kind::string)) return std::ranges::count_if(string(), starts_character);
  if (is(Kind::mapping)) return std::ssize(mapping());
  if (is(Subtype::generator)) fail("a generator has no length");
  return is(Kind::undefined) ? 0 : std::ssize(list());
}

const Value* Value::find(const Value& key) const {
  const auto found = std::ranges::find(mapping(), key, &Mapping::value_type::first);
  return found == mapping().end() ? nullptr : &found->second;
}

Value Value::at(const Value& key) const {
  if (is(Kind::undefined)) fail("cannot look inside {}", description());
  if (const Value* found = is(Kind::mapping) ? find(key) : nullptr) return *found;
  if (key.is_whole()) {
    if (is_sequence()) return find_element(list(), key.integer());
    if (is(Kind::string)) return find_character(string(), key.integer());
  }
  if (!key.is(Kind::string)) return {};
  const std::string& name = key.string();
  if (is(Kind::mapping) && is_mapping_method(name)) return Function{};
  if (is(Kind::loop)) return loop_field(loop(), name);
  if (is(Kind::space)) {
    if (const Value* found = find_variable(*std::get<Shared<Variables>>(data_), name))
      return *found;
  }
  return Undefined{name};
}

Value Value::attribute(const Value& name) const {
  return is(Kind::mapping) && is_mapping_method(name.string()) ? Function{} : at(name);
}

void Value::assign(const std::string& name, const Value& value) const {
  expect(Kind::space);
  check_storable(value);
  set_variable(*std::get<Shared<Variables>>(data_), name, value);
}

bool Value::operator==(const Value& other) const {
  if (is(Kind::string) && other.is(Kind::string)) return string() == other.string();
  if (is_whole() && other.is_whole()) return integer() == other.integer();
  if (is_number() && other.is_number()) return real() == other.real();
  if (kind() != other.kind() || subtype_ != other.subtype_) return false;
  switch (kind()) {
    case Kind::list: return list() == other.list();
    case Kind::mapping: return std::ranges::is_permutation(mapping(), other.mapping());
    case Kind::space:
      return std::get<Shared<Variables>>(data_) == std::get<Shared<Variables>>(other.data_);
    case Kind::loop: return loop().elements == other.loop().elements;
    case Kind::function: return function().macro == other.function().macro;
    default: return true;
  }
}

}  // namespace gradatim::hub::jinja

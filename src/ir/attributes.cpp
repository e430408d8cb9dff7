#include "ir/attributes.h"

#include <algorithm>

#include "base/error.h"

namespace gradatim::ir {
namespace {

template <class T>
const T& get(const Attributes& attributes, std::string_view name, std::string_view kind) {
  const T* value = std::get_if<T>(attributes.find(name));
  if (value == nullptr) fail("needs {} as its attribute '{}'", kind, name);
  return *value;
}

}  // namespace

Attributes::Attributes(std::initializer_list<Entry> entries) {
  if (entries.size() == 0) return;
  Table& table = table_.write();
  table.entries.reserve(entries.size());
  for (const auto& [name, value] : entries) table.set(name, value);
  table.rehash();
}

void Attributes::set(std::string_view name, Attribute value) {
  Table& table = table_.write();
  table.set(name, std::move(value));
  table.rehash();
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const auto& [key, value] : entries()) {
    if (key == name) return &value;
  }
  return nullptr;
}

std::int64_t Attributes::integer(std::string_view name) const {
  return get<std::int64_t>(*this, name, "an integer");
}
double Attributes::real(std::string_view name) const { return get<double>(*this, name, "a real"); }
const Integers& Attributes::integers(std::string_view name) const {
  return get<Integers>(*this, name, "a list of integers");
}
DType Attributes::dtype(std::string_view name) const { return get<DType>(*this, name, "a dtype"); }
const std::string& Attributes::text(std::string_view name) const {
  return get<std::string>(*this, name, "a string");
}

void Attributes::Table::set(std::string_view name, Attribute value) {
  const auto place = std::ranges::find_if(entries, [&](const Entry& e) { return e.first >= name; });
  if (place != entries.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries.emplace(place, name, std::move(value));
  }
}

void Attributes::Table::rehash() {
  Hasher hasher;
  for (const auto& [name, value] : entries) {
    hasher.add(name);
    hasher.add(value.index());
    std::visit([&](const auto& held) { hasher.add(held); }, value);
  }
  hash = hasher.finish();
}

}  // namespace gradatim::ir

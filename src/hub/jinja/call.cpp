#include "hub/jinja/call.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"

namespace gradatim::hub::jinja {

const Value* Arguments::find(std::size_t index) const {
  if (index < call_.arguments.size()) return &call_.arguments[index];
  return index < parameters_.size() ? find_variable(call_.keywords, parameters_[index]) : nullptr;
}

const Value& Arguments::operator[](std::size_t index) const {
  const Value* value = find(index);
  if (value == nullptr) fail("'{}' has too few arguments", call_.name);
  return *value;
}

Value Arguments::get(std::size_t index, const Value& absent) const {
  const Value* value = find(index);
  return value != nullptr ? *value : absent;
}

std::span<const Value> Arguments::from(std::size_t index) const {
  return std::span(call_.arguments).subspan(std::min(index, call_.arguments.size()));
}

void Arguments::check(std::string_view role) const {
  if (!parameters_.empty() && parameters_.back() == kMore) return;
  if (call_.arguments.size() > parameters_.size())
    refuse(fmt::format("the {} '{}' with this number of arguments", role, call_.name));
  for (const auto& [name, value] : call_.keywords) {
    if (std::ranges::count(parameters_.subspan(call_.arguments.size()), name) == 0)
      refuse(fmt::format("the {} '{}' with '{}='", role, call_.name, name));
  }
}

Value dispatch(std::string_view role, std::span<const Builtin> table, const Call& call) {
  const auto builtin = std::ranges::find(table, call.name, &Builtin::name);
  if (builtin == table.end()) refuse(fmt::format("the {} '{}'", role, call.name));
  const auto& parameters = builtin->parameters;
  const Arguments arguments(
      call, {parameters.begin(), std::ranges::find_if(parameters, &std::string_view::empty)});
  arguments.check(role);
  return builtin->function(arguments);
}

}  // namespace gradatim::hub::jinja

// The functions that transformers and Jinja give every template.
#include <algorithm>
#include <iomanip>
#include <sstream>

#include "base/error.h"
#include "hub/jinja/builtins.h"
#include "hub/jinja/operators.h"

namespace gradatim::hub::jinja {
namespace functions {
namespace {

Value range(const Arguments& a) {
  const std::int64_t step = a.get(2, std::int64_t{1}).integer();
  if (step == 0) fail("a range has a step of zero");
  const bool has_start = a.find(1) != nullptr;
  const Value stop = a[has_start ? 1 : 0].integer();
  List numbers;
  for (Value i = has_start ? a[0].integer() : std::int64_t{0};
       step > 0 ? is_less(i, stop) : is_less(stop, i); i = apply_operator("+", i, step)) {
    numbers.push_back(i);
    check_size(std::ssize(numbers) * i.bytes());
  }
  return numbers;
}

Value dict(const Arguments& a) {
  Mapping entries = a.from(0).empty() ? Mapping() : a[0].mapping();
  for (const auto& [name, value] : a.call().keywords) set_key(entries, name, value);
  return entries;
}

Value make_namespace(const Arguments& a) {
  Value space = Value::make_namespace();
  const Value fields = dict(a);
  for (const auto& [name, value] : fields.mapping()) space.assign(name.string(), value);
  return space;
}

Value raise_exception(const Arguments& a) { fail("it objects: {:.300}", a[0].text()); }

constexpr auto kAll = std::to_array<Builtin>({
    {"dict", {kMore}, dict},
    {"namespace", {kMore}, make_namespace},
    {"raise_exception", {"message"}, raise_exception},
    {"range", {"start", "stop", "step"}, range},
});

}  // namespace
}  // namespace functions

bool is_function(std::string_view name) {
  return name == "strftime_now" || std::ranges::count(functions::kAll, name, &Builtin::name) > 0;
}

Value call_function(const Call& call, std::time_t now) {
  if (call.name == "strftime_now" && call.arguments.size() == 1 && call.keywords.empty()) {
    std::tm local{};
    std::ostringstream text;
    text << std::put_time(localtime_r(&now, &local), call.arguments[0].string().c_str());
    return text.str();
  }
  return dispatch("function", functions::kAll, call);
}

}  // namespace gradatim::hub::jinja

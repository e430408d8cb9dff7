#include "hub/jinja/builtins.h"

#include <fmt/format.h>

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "base/error.h"
#include "hub/jinja/json.h"
#include "hub/jinja/operators.h"
#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace {

using Kind = Value::Kind;
using Arguments = const List&;

struct Builtin {
  std::string_view name;
  std::size_t fewest_arguments, most_arguments;
  Value (*function)(Arguments);
};

Value dispatch(std::string_view role, std::initializer_list<Builtin> table, const Call& call) {
  const std::string feature = fmt::format("the {} '{}'", role, call.name);
  const Builtin* builtin = std::ranges::find(table, call.name, &Builtin::name);
  if (builtin == table.end()) refuse(feature);
  if (!call.keywords.empty()) refuse(feature + " with '" + call.keywords.front().first + "='");
  const std::size_t count = call.arguments.size();
  if (count < builtin->fewest_arguments || count > builtin->most_arguments) {
    refuse(feature + " with this number of arguments");
  }
  return builtin->function(call.arguments);
}

Value argument_or(Arguments a, std::size_t index, const Value& absent) {
  return index < a.size() ? a[index] : absent;
}

std::optional<std::string_view> strip_set(Arguments a) {
  if (a.size() < 2 || a[1].is(Kind::none)) return std::nullopt;
  return a[1].string();
}

Value strip(Arguments a) {
  return std::string(rstrip(lstrip(a[0].text(), strip_set(a)), strip_set(a)));
}

// The first `capitals` letters in upper case, and the rest in lower.
Value change_case(std::string text, std::size_t capitals) {
  for (std::size_t i = 0; i < text.size(); ++i) {
    char& c = text[i];
    if ((c & 0x80) != 0) refuse("changing the case of text that is not ASCII");
    if (i < capitals && c >= 'a' && c <= 'z') c -= 'a' - 'A';
    if (i >= capitals && c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return text;
}

Value lower(Arguments a) { return change_case(a[0].text(), 0); }
Value upper(Arguments a) { return change_case(a[0].text(), std::string::npos); }
Value capitalize(Arguments a) { return change_case(a[0].text(), 1); }

Value join(const List& parts, const std::string& separator) {
  std::string text;
  for (const Value& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part.text();
    check_size(std::ssize(text));
  }
  return text;
}

List split_into_list(const std::string& text, const Value& separator, const Value& limit) {
  List parts;
  for (const std::string_view part : split(text, separator.string(), limit.integer())) {
    parts.emplace_back(std::string(part));
  }
  return parts;
}

constexpr std::int64_t kNoLimit = -1;

Value replace(Arguments a) {
  return join(split_into_list(a[0].text(), a[1], argument_or(a, 3, kNoLimit)), a[2].string());
}

Value items(Arguments a) {
  List pairs;
  for (const auto& [key, value] : a[0].mapping()) pairs.emplace_back(List{key, value});
  return pairs;
}

Value get(Arguments a) {
  if (!a[0].is(Kind::mapping)) fail("{} has no method 'get'", a[0].description());
  const Value found = a[0].at(a[1]);
  return found.is(Kind::undefined) ? argument_or(a, 2, nullptr) : found;
}

Value value_or_default(Arguments a) {
  const bool even_if_false = argument_or(a, 2, false).truth();
  const bool is_missing = even_if_false ? !a[0].truth() : a[0].is(Kind::undefined);
  return is_missing ? argument_or(a, 1, std::string()) : a[0];
}

// select(test, arguments...) and reject; with `attr` in their names, a field's name comes first.
template <bool kKeep, bool kByField>
Value select(Arguments a) {
  constexpr std::size_t kTest = kByField ? 2 : 1;
  const auto passes = [&](const Value& subject) {
    if (a.size() == kTest) return subject.truth();
    Call test{a[kTest].string(), List(a.begin() + kTest, a.end())};
    test.arguments.front() = subject;
    return call_test(test);
  };
  List kept;
  for (const Value& element : a[0].elements()) {
    if (passes(kByField ? element.at(a[1]) : element) == kKeep) kept.push_back(element);
  }
  return kept;
}

Value range(Arguments a) {
  const std::int64_t step = argument_or(a, 2, std::int64_t{1}).integer();
  if (step == 0) fail("a range has a step of zero");
  const Value& stop = a[a.size() == 1 ? 0 : 1];
  List numbers;
  for (Value i = a.size() == 1 ? std::int64_t{0} : a[0].integer();
       apply_operator(step > 0 ? "<" : ">", i, stop).truth(); i = apply_operator("+", i, step)) {
    numbers.push_back(i);
    check_size(std::ssize(numbers) * i.bytes());
  }
  return numbers;
}

Value raise_exception(Arguments a) { fail("it objects: {:.300}", a[0].text()); }

template <Kind... kKinds>
Value is_any_of(Arguments a) {
  return (a[0].is(kKinds) || ...);
}

Value is_equal(Arguments a) { return a[0] == a[1]; }

}  // namespace

bool is_function(std::string_view name) {
  return name == "namespace" || name == "strftime_now" || name == "range" ||
         name == "raise_exception";
}

Value call_function(const Call& call, std::time_t now) {
  if (call.name == "namespace" && call.arguments.empty()) {
    Value space = Value::make_namespace();
    for (const auto& [name, value] : call.keywords) space.assign(name, value);
    return space;
  }
  if (call.name == "strftime_now" && call.arguments.size() == 1 && call.keywords.empty()) {
    std::ostringstream text;
    text << std::put_time(std::localtime(&now), call.arguments[0].string().c_str());
    return text.str();
  }
  return dispatch("function", {{"range", 1, 3, range}, {"raise_exception", 1, 1, raise_exception}},
                  call);
}

Value call_method(const Call& call) {
  if (!call.arguments.front().is(Kind::string)) {
    return dispatch("method", {{"get", 2, 3, get}, {"items", 1, 1, items}}, call);
  }
  return dispatch(
      "method",
      {{"capitalize", 1, 1, capitalize},
       {"endswith", 2, 2,
        [](Arguments a) -> Value { return a[0].string().ends_with(a[1].string()); }},
       {"lower", 1, 1, lower},
       {"lstrip", 1, 2,
        [](Arguments a) -> Value { return std::string(lstrip(a[0].string(), strip_set(a))); }},
       {"replace", 3, 4, replace},
       {"rstrip", 1, 2,
        [](Arguments a) -> Value { return std::string(rstrip(a[0].string(), strip_set(a))); }},
       {"split", 2, 3,
        [](Arguments a) -> Value {
          return split_into_list(a[0].string(), a[1], argument_or(a, 2, kNoLimit));
        }},
       {"startswith", 2, 2,
        [](Arguments a) -> Value { return a[0].string().starts_with(a[1].string()); }},
       {"strip", 1, 2, strip},
       {"upper", 1, 1, upper}},
      call);
}

Value call_filter(const Call& call) {
  if (call.name == "tojson") return to_json(call);
  return dispatch(
      "filter",
      {{"capitalize", 1, 1, capitalize},
       {"default", 1, 3, value_or_default},
       {"first", 1, 1, [](Arguments a) { return Value(a[0].elements()).at(std::int64_t{0}); }},
       {"items", 1, 1, items},
       {"join", 1, 2,
        [](Arguments a) { return join(a[0].elements(), argument_or(a, 1, {}).text()); }},
       {"last", 1, 1, [](Arguments a) { return Value(a[0].elements()).at(std::int64_t{-1}); }},
       {"length", 1, 1, [](Arguments a) -> Value { return a[0].length(); }},
       {"list", 1, 1, [](Arguments a) -> Value { return a[0].elements(); }},
       {"lower", 1, 1, lower},
       {"reject", 1, 3, select<false, false>},
       {"rejectattr", 2, 4, select<false, true>},
       {"replace", 3, 4, replace},
       {"select", 1, 3, select<true, false>},
       {"selectattr", 2, 4, select<true, true>},
       {"string", 1, 1, [](Arguments a) -> Value { return a[0].text(); }},
       {"trim", 1, 2, strip},
       {"upper", 1, 1, upper}},
      call);
}

bool call_test(const Call& call) {
  using enum Value::Kind;
  return dispatch(
             "test",
             {{"==", 2, 2, is_equal},
              {"boolean", 1, 1, is_any_of<boolean>},
              {"defined", 1, 1, [](Arguments a) -> Value { return !a[0].is(undefined); }},
              {"eq", 2, 2, is_equal},
              {"equalto", 2, 2, is_equal},
              {"false", 1, 1,
               [](Arguments a) -> Value { return a[0].is(boolean) && !a[0].truth(); }},
              {"float", 1, 1, is_any_of<real>},
              {"in", 2, 2, [](Arguments a) { return apply_operator("in", a[0], a[1]); }},
              {"integer", 1, 1, is_any_of<integer>},
              {"iterable", 1, 1, is_any_of<undefined, string, list, mapping>},
              {"mapping", 1, 1, is_any_of<mapping>},
              {"none", 1, 1, is_any_of<none>},
              {"number", 1, 1, is_any_of<integer, real, boolean>},
              {"sequence", 1, 1, is_any_of<undefined, string, list, mapping>},
              {"string", 1, 1, is_any_of<string>},
              {"true", 1, 1, [](Arguments a) -> Value { return a[0].is(boolean) && a[0].truth(); }},
              {"undefined", 1, 1, is_any_of<undefined>}},
             call)
      .truth();
}

}  // namespace gradatim::hub::jinja

// Jinja's filters: what follows `|`.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/error.h"
#include "hub/jinja/builtins.h"
#include "hub/jinja/format.h"
#include "hub/jinja/json.h"
#include "hub/jinja/operators.h"
#include "hub/jinja/repr.h"
#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace filters {
namespace {

using Kind = Value::Kind;
using Subtype = Value::Subtype;

Value as_string(const Value& value) { return value.is(Kind::string) ? value : value.text(); }

// For the filters that call the string method of their name.
Value call_on_text(const Arguments& a) {
  Call call = a.call();
  call.arguments[0] = as_string(a[0]);
  return call_method(call);
}

Value trim(const Arguments& a) { return call_method({"strip", {as_string(a[0]), a.get(1)}}); }

Value replace(const Arguments& a) {
  const Value limit = a.get(3).is(Kind::none) ? std::int64_t{-1} : a[3];
  return call_method({"replace", {as_string(a[0]), as_string(a[1]), as_string(a[2]), limit}});
}

Value title(const Arguments& a) {
  return titled(a[0].text(), [](std::string_view character) {
    return is_space(character) || character.find_first_of("-({[<") == 0;
  });
}

Value indent(const Arguments& a) {
  Value margin = a.get(1, std::int64_t{4});
  if (!margin.is(Kind::string)) margin = apply_operator("*", std::string(" "), margin);
  const std::string whole = a[0].string() + '\n';
  const std::vector<std::string_view> lines = split_lines(whole);
  std::string text;
  for (const std::string_view& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) text += '\n';
    if (is_first ? a.flag(2) : !line.empty() || a.flag(3)) text += margin.string();
    text += line;
    check_size(std::ssize(text));
  }
  return text;
}

Value format(const Arguments& a) { return percent_format(a[0].text(), a.from(1)); }

Value tojson(const Arguments& a) {
  return to_json(a[0], {a.flag(1), a.get(2), a.get(3), a.flag(4)});
}

Value value_or_default(const Arguments& a) {
  const bool is_missing = a.flag(2) ? !a[0].truth() : a[0].is(Kind::undefined);
  return is_missing ? a.get(1, std::string()) : a[0];
}

template <class Number>
std::optional<Number> parse_number(const Value& value) {
  if (!value.is(Kind::string)) return std::nullopt;
  std::string_view text = rstrip(lstrip(value.string()));
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size() ? std::optional(number)
                                                                   : std::nullopt;
}

std::optional<double> as_real(const Value& value) {
  return value.is_number() || value.is(Kind::undefined) ? value.real()
                                                        : parse_number<double>(value);
}

Value to_float(const Arguments& a) {
  const std::optional<double> number = as_real(a[0]);
  return number ? *number : a.get(1, 0.0);
}

Value to_int(const Arguments& a) {
  if (a[0].is_whole()) return a[0].integer();
  if (const auto whole = parse_number<std::int64_t>(a[0])) return *whole;
  const std::optional<double> number = as_real(a[0]);
  if (!number || !std::isfinite(*number)) return a.get(1, std::int64_t{0});
  if (std::abs(*number) >= 0x1p63) refuse("an integer beyond 64 bits");
  return static_cast<std::int64_t>(*number);
}

Value absolute(const Arguments& a) {
  return apply_operator("*", a[0], std::int64_t{std::signbit(a[0].real()) ? -1 : 1});
}

// `path` is as in "function.name" or "0". With none, it is the element itself.
Value field_of(Value element, const Value& path) {
  if (!path.is(Kind::string)) return path.is(Kind::none) ? element : element.at(path);
  for (const std::string_view part : split(path.string(), ".", -1)) {
    const Value name = std::string(part);
    const auto index = parse_number<std::int64_t>(name);
    element = element.at(index ? *index : name);
  }
  return element;
}

// The filters that give a generator take none for an empty list.
List elements_if_true(const Value& value) { return value.truth() ? value.elements() : List(); }

// The call of a filter or a test that another filter was given by name.
Call call_on(const Value& subject, std::span<const Value> name_and_arguments,
             const Variables& keywords) {
  Call call{name_and_arguments[0].string(),
            {name_and_arguments.begin(), name_and_arguments.end()},
            keywords};
  call.arguments[0] = subject;
  return call;
}

// select(test, arguments...) and reject; with `attr` in their names, a field's name comes first.
template <bool kKeep, bool kByField>
Value select(const Arguments& a) {
  const std::span<const Value> test = a.from(kByField ? 2 : 1);
  List kept;
  for (const Value& element : elements_if_true(a[0])) {
    const Value subject = kByField ? field_of(element, a[1]) : element;
    const bool passes =
        test.empty() ? subject.truth() : call_test(call_on(subject, test, a.call().keywords));
    if (passes == kKeep) kept.push_back(element);
  }
  return {std::move(kept), Subtype::generator};
}

// map(filter, arguments...), or map(attribute=, default=).
Value map(const Arguments& a) {
  const Variables& keywords = a.call().keywords;
  const Value* path = a.from(1).empty() ? find_variable(keywords, "attribute") : nullptr;
  const Value* absent = find_variable(keywords, "default");
  // One that names itself could recurse on a string for as long as it has arguments.
  if (path == nullptr && a[1].string() == "map") refuse("a 'map' of 'map'");
  List mapped;
  std::int64_t bytes = 0;
  for (const Value& element : elements_if_true(a[0])) {
    Value value = path != nullptr ? field_of(element, *path)
                                  : call_filter(call_on(element, a.from(1), keywords));
    if (value.is(Kind::undefined) && path != nullptr && absent != nullptr) value = *absent;
    check_size(bytes += value.bytes());
    mapped.push_back(std::move(value));
  }
  return {std::move(mapped), Subtype::generator};
}

Value join(const Arguments& a) {
  List parts = a[0].elements();
  for (Value& part : parts) part = as_string(field_of(part, a.get(2)));
  return call_method({"join", {as_string(a.get(1, std::string())), std::move(parts)}});
}

Value items(const Arguments& a) {
  if (a[0].is(Kind::undefined)) return {List(), Subtype::generator};
  return {call_method({"items", {a[0]}}).list(), Subtype::generator};
}

// What an element is sorted or told apart by.
Value key_of(const Value& element, const Value& path, bool is_case_sensitive) {
  const Value key = field_of(element, path);
  return key.is(Kind::string) && !is_case_sensitive ? to_lower(key.string()) : key;
}

List sorted(const List& elements, const Value& path, bool is_case_sensitive, bool is_reversed) {
  Mapping by_key;
  for (const Value& element : elements)
    by_key.emplace_back(key_of(element, path, is_case_sensitive), element);
  std::ranges::stable_sort(
      by_key,
      [&](const Value& a, const Value& b) {
        return a != b && (is_reversed ? is_less(b, a) : is_less(a, b));
      },
      &Mapping::value_type::first);
  List result;
  for (auto& [key, element] : by_key) result.push_back(std::move(element));
  return result;
}

Value sort(const Arguments& a) { return sorted(a[0].elements(), a.get(3), a.flag(2), a.flag(1)); }

Value dictsort(const Arguments& a) {
  const std::int64_t position = a.get(2).text() == "value" ? 1 : 0;
  return sorted(call_method({"items", {a[0]}}).list(), position, a.flag(1), a.flag(3));
}

template <bool kLargest>
Value extreme(const Arguments& a) {
  return Value(sorted(a[0].elements(), a.get(2), a.flag(1), kLargest)).at(std::int64_t{0});
}

Value unique(const Arguments& a) {
  std::set<std::string> seen;
  List kept;
  for (const Value& element : a[0].elements()) {
    if (seen.insert(repr(key_of(element, a.get(2), a.flag(1)))).second) kept.push_back(element);
  }
  return {std::move(kept), Subtype::generator};
}

Value sum(const Arguments& a) {
  Value total = a.get(2, std::int64_t{0});
  if (!total.is_number()) refuse("a 'sum' that starts from " + total.description());
  for (const Value& element : a[0].elements())
    total = apply_operator("+", total, field_of(element, a.get(1)));
  return total;
}

Value reverse(const Arguments& a) {
  if (a[0].is(Kind::string)) return take_slice(a[0], nullptr, nullptr, std::int64_t{-1});
  List elements = a[0].elements();
  std::ranges::reverse(elements);
  return {std::move(elements), a[0].is(Subtype::generator) ? Subtype::plain : Subtype::generator};
}

template <std::int64_t kIndex>
Value element_at(const Arguments& a) {
  return Value(a[0].elements()).at(kIndex);
}

Value length(const Arguments& a) { return a[0].length(); }
Value escape(const Arguments& a) { return escaped(a[0]); }

constexpr auto kAll = std::to_array<Builtin>({
    {"abs", {"x"}, absolute},
    {"capitalize", {"s"}, call_on_text},
    {"count", {"obj"}, length},
    {"d", {"value", "default_value", "boolean"}, value_or_default},
    {"default", {"value", "default_value", "boolean"}, value_or_default},
    {"dictsort", {"value", "case_sensitive", "by", "reverse"}, dictsort},
    {"e", {"s"}, escape},
    {"escape", {"s"}, escape},
    {"first", {"seq"}, element_at<0>},
    {"float", {"value", "default"}, to_float},
    {"format", {"value", kMore}, format},
    {"indent", {"s", "width", "first", "blank"}, indent},
    {"int", {"value", "default"}, to_int},
    {"items", {"value"}, items},
    {"join", {"value", "d", "attribute"}, join},
    {"last", {"seq"}, element_at<-1>},
    {"length", {"obj"}, length},
    {"list", {"value"}, [](const Arguments& a) -> Value { return a[0].elements(); }},
    {"lower", {"s"}, call_on_text},
    {"map", {"value", kMore}, map},
    {"max", {"value", "case_sensitive", "attribute"}, extreme<true>},
    {"min", {"value", "case_sensitive", "attribute"}, extreme<false>},
    {"reject", {"value", kMore}, select<false, false>},
    {"rejectattr", {"value", kMore}, select<false, true>},
    {"replace", {"s", "old", "new", "count"}, replace},
    {"reverse", {"value"}, reverse},
    {"safe", {"value"}, [](const Arguments& a) { return Value(a[0].text(), Subtype::markup); }},
    {"select", {"value", kMore}, select<true, false>},
    {"selectattr", {"value", kMore}, select<true, true>},
    {"sort", {"value", "reverse", "case_sensitive", "attribute"}, sort},
    {"string", {"s"}, [](const Arguments& a) { return as_string(a[0]); }},
    {"sum", {"iterable", "attribute", "start"}, sum},
    {"title", {"s"}, title},
    {"tojson", {"x", "ensure_ascii", "indent", "separators", "sort_keys"}, tojson},
    {"trim", {"value", "chars"}, trim},
    {"unique", {"value", "case_sensitive", "attribute"}, unique},
    {"upper", {"s"}, call_on_text},
});

}  // namespace
}  // namespace filters

Value call_filter(const Call& call) { return dispatch("filter", filters::kAll, call); }

}  // namespace gradatim::hub::jinja

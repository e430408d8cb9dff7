// The methods of Python's strings, lists and mappings. Those that change one are left out, as they
// are in transformers' sandbox.
#include <algorithm>

#include "base/error.h"
#include "hub/jinja/builtins.h"
#include "hub/jinja/format.h"
#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace methods {
namespace {

using Kind = Value::Kind;
using Subtype = Value::Subtype;

constexpr std::int64_t kNoLimit = -1;

List as_list(const std::vector<std::string_view>& parts) {
  List list;
  for (const std::string_view part : parts) list.emplace_back(std::string(part));
  return list;
}

std::string join_parts(const auto& parts, std::string_view separator, const auto& text_of) {
  std::string text;
  for (const auto& part : parts) {
    if (&part != parts.data()) text += separator;
    text += text_of(part);
    check_size(std::ssize(text));
  }
  return text;
}

template <bool kStart, bool kEnd>
Value strip(const Arguments& a) {
  const Value set = a.get(1);
  const auto stripped =
      set.is(Kind::none) ? std::nullopt : std::optional<std::string_view>(set.string());
  std::string_view text = a[0].string();
  if (kStart) text = lstrip(text, stripped);
  if (kEnd) text = rstrip(text, stripped);
  return text.size() == a[0].string().size() ? a[0] : Value(std::string(text), a[0].subtype());
}

template <std::string (*kChange)(std::string_view)>
Value changed(const Arguments& a) {
  return kChange(a[0].string());
}

template <bool kAtStart>
Value has_affix(const Arguments& a) {
  const std::string& text = a[0].string();
  return std::ranges::any_of(
      a[1].is(Subtype::tuple) ? a[1].list() : List{a[1]}, [&](const Value& affix) {
        return kAtStart ? text.starts_with(affix.string()) : text.ends_with(affix.string());
      });
}

template <bool kAtStart>
Value remove_affix(const Arguments& a) {
  if (!has_affix<kAtStart>(a).truth()) return a[0];
  const std::size_t size = a[1].string().size();
  return a[0].string().substr(kAtStart ? size : 0, a[0].string().size() - size);
}

Value split_from_start(const Arguments& a) {
  const std::int64_t limit = a.get(2, kNoLimit).integer();
  return as_list(a.get(1).is(Kind::none) ? split_words(a[0].string(), limit)
                                         : split(a[0].string(), a[1].string(), limit));
}

Value split_from_end(const Arguments& a) {
  const auto reversed = [](std::string_view text) {
    return std::string(text.rbegin(), text.rend());
  };
  const std::string text = reversed(a[0].string());
  List parts;
  for (const std::string_view part :
       split(text, reversed(a[1].string()), a.get(2, kNoLimit).integer()))
    parts.emplace_back(reversed(part));
  std::ranges::reverse(parts);
  return parts;
}

Value replace(const Arguments& a) {
  return join_parts(split(a[0].string(), a[1].string(), a.get(3, kNoLimit).integer()),
                    a[2].string(), std::identity());
}

Value join(const Arguments& a) {
  return join_parts(a[1].elements(), a[0].string(), std::mem_fn(&Value::string));
}

template <bool kFirst>
Value find(const Arguments& a) {
  const std::string_view text = a[0].string();
  const std::size_t at = kFirst ? text.find(a[1].string()) : text.rfind(a[1].string());
  if (at == std::string_view::npos) return std::int64_t{-1};
  return std::int64_t{std::ranges::count_if(text.substr(0, at), starts_character)};
}

Value count_parts(const Arguments& a) {
  return std::int64_t{std::ssize(split(a[0].string(), a[1].string(), kNoLimit)) - 1};
}

Value format(const Arguments& a) {
  return brace_format(a[0].string(), a.from(1), a.call().keywords);
}

constexpr auto kOfStrings = std::to_array<Builtin>({
    {"capitalize", {"self"}, changed<capitalized>},
    {"count", {"self", "sub"}, count_parts},
    {"endswith", {"self", "suffix"}, has_affix<false>},
    {"find", {"self", "sub"}, find<true>},
    {"format", {"self", kMore}, format},
    {"join", {"self", "iterable"}, join},
    {"lower", {"self"}, changed<to_lower>},
    {"lstrip", {"self", "chars"}, strip<true, false>},
    {"removeprefix", {"self", "prefix"}, remove_affix<true>},
    {"removesuffix", {"self", "suffix"}, remove_affix<false>},
    {"replace", {"self", "old", "new", "count"}, replace},
    {"rfind", {"self", "sub"}, find<false>},
    {"rsplit", {"self", "sep", "maxsplit"}, split_from_end},
    {"rstrip", {"self", "chars"}, strip<false, true>},
    {"split", {"self", "sep", "maxsplit"}, split_from_start},
    {"splitlines",
     {"self"},
     [](const Arguments& a) -> Value { return as_list(split_lines(a[0].string())); }},
    {"startswith", {"self", "prefix"}, has_affix<true>},
    {"strip", {"self", "chars"}, strip<true, true>},
    {"title",
     {"self"},
     [](const Arguments& a) -> Value { return titled(a[0].string(), is_uncased); }},
    {"upper", {"self"}, changed<to_upper>},
});

Value get(const Arguments& a) {
  const Value* found = a[0].find(a[1]);
  return found != nullptr ? *found : a.get(2);
}

Value items(const Arguments& a) {
  List pairs;
  for (const auto& [key, value] : a[0].mapping())
    pairs.emplace_back(List{key, value}, Subtype::tuple);
  return {std::move(pairs), Subtype::view};
}

Value values(const Arguments& a) {
  List all;
  for (const auto& [key, value] : a[0].mapping()) all.push_back(value);
  return {std::move(all), Subtype::view};
}

constexpr auto kOfMappings = std::to_array<Builtin>({
    {"copy", {"self"}, [](const Arguments& a) { return a[0]; }},
    {"get", {"self", "key", "default"}, get},
    {"items", {"self"}, items},
    {"keys", {"self"}, [](const Arguments& a) { return Value(a[0].elements(), Subtype::view); }},
    {"values", {"self"}, values},
});

Value count_elements(const Arguments& a) {
  return std::int64_t{std::ranges::count(a[0].list(), a[1])};
}

Value index(const Arguments& a) {
  const auto found = std::ranges::find(a[0].list(), a[1]);
  if (found == a[0].list().end()) fail("'index' finds no such element");
  return std::int64_t{found - a[0].list().begin()};
}

constexpr auto kOfLists = std::to_array<Builtin>({
    {"count", {"self", "value"}, count_elements},
    {"index", {"self", "value"}, index},
});

Value cycle(const Arguments& a) {
  return a[1 + a[0].loop().index % std::max<std::int64_t>(std::ssize(a.from(1)), 1)];
}

constexpr auto kOfLoops = std::to_array<Builtin>({{"cycle", {"self", kMore}, cycle}});

}  // namespace
}  // namespace methods

Value call_method(const Call& call) {
  const Value& subject = call.arguments.front();
  switch (subject.kind()) {
    case Value::Kind::string: return dispatch("string method", methods::kOfStrings, call);
    case Value::Kind::mapping: return dispatch("mapping method", methods::kOfMappings, call);
    case Value::Kind::list: return dispatch("list method", methods::kOfLists, call);
    case Value::Kind::loop: return dispatch("loop method", methods::kOfLoops, call);
    default: fail("{} has no method '{}'", subject.description(), call.name);
  }
}

}  // namespace gradatim::hub::jinja

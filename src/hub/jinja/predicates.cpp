// Jinja's tests: what follows `is`.
#include "hub/jinja/builtins.h"
#include "hub/jinja/operators.h"

namespace gradatim::hub::jinja {
namespace predicates {
namespace {

using enum Value::Kind;

template <Value::Kind... kKinds>
Value is_any_of(const Arguments& a) {
  return (a[0].is(kKinds) || ...);
}

// For the tests that are named as an operator is.
Value is_related(const Arguments& a) { return apply_operator(a.call().name, a[0], a[1]); }

Value is_equal(const Arguments& a) { return a[0] == a[1]; }

Value is_multiple(const Value& number, const Value& of) {
  return !apply_operator("%", number, of).truth();
}

// Only none and the booleans have an identity that a template can rely on.
Value is_same(const Arguments& a) {
  if (!a[1].is(none) && !a[1].is(boolean)) refuse("'sameas' with " + a[1].description());
  return a[0].kind() == a[1].kind() && a[0] == a[1];
}

Value is_sequence(const Arguments& a) {
  return a[0].is_sequence() || is_any_of<undefined, string, mapping>(a).truth();
}

constexpr auto kAll = std::to_array<Builtin>({
    {"defined", {"value"}, [](const Arguments& a) -> Value { return !a[0].is(undefined); }},
    {"undefined", {"value"}, is_any_of<undefined>},
    {"string", {"value"}, is_any_of<string>},
    {"none", {"value"}, is_any_of<none>},
    {"boolean", {"value"}, is_any_of<boolean>},
    {"integer", {"value"}, is_any_of<integer>},
    {"float", {"value"}, is_any_of<real>},
    {"number", {"value"}, is_any_of<integer, real, boolean>},
    {"mapping", {"value"}, is_any_of<mapping>},
    {"iterable", {"value"}, is_any_of<undefined, string, list, mapping, loop>},
    {"sequence", {"value"}, is_sequence},
    {"callable", {"obj"}, is_any_of<undefined, loop, function>},
    {"true",
     {"value"},
     [](const Arguments& a) -> Value { return a[0].is(boolean) && a[0].truth(); }},
    {"false",
     {"value"},
     [](const Arguments& a) -> Value { return a[0].is(boolean) && !a[0].truth(); }},
    {"sameas", {"value", "other"}, is_same},
    {"even", {"value"}, [](const Arguments& a) { return is_multiple(a[0], std::int64_t{2}); }},
    {"odd",
     {"value"},
     [](const Arguments& a) -> Value { return !is_multiple(a[0], std::int64_t{2}).truth(); }},
    {"divisibleby", {"value", "num"}, [](const Arguments& a) { return is_multiple(a[0], a[1]); }},
    {"eq", {"a", "b"}, is_equal},
    {"equalto", {"a", "b"}, is_equal},
    {"ne", {"a", "b"}, [](const Arguments& a) -> Value { return a[0] != a[1]; }},
    {"lt", {"a", "b"}, [](const Arguments& a) -> Value { return is_less(a[0], a[1]); }},
    {"gt", {"a", "b"}, [](const Arguments& a) -> Value { return is_less(a[1], a[0]); }},
    {"le", {"a", "b"}, [](const Arguments& a) -> Value { return !is_less(a[1], a[0]); }},
    {"ge", {"a", "b"}, [](const Arguments& a) -> Value { return !is_less(a[0], a[1]); }},
    {"in", {"value", "seq"}, is_related},
    {"==", {"a", "b"}, is_related},
    {"!=", {"a", "b"}, is_related},
    {"<", {"a", "b"}, is_related},
    {">", {"a", "b"}, is_related},
    {"<=", {"a", "b"}, is_related},
    {">=", {"a", "b"}, is_related},
});

}  // namespace
}  // namespace predicates

bool call_test(const Call& call) { return dispatch("test", predicates::kAll, call).truth(); }

}  // namespace gradatim::hub::jinja

#include "hub/jinja/operators.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace {

using Kind = Value::Kind;

// Python's integers never overflow. Those of 32 bits cannot either, in one step of 64.
std::int64_t small_integer(const Value& value) {
  const std::int64_t number = value.integer();
  if (!std::in_range<std::int32_t>(number)) refuse("arithmetic beyond 32 bits");
  return number;
}

std::int64_t calculate(std::string_view op, std::int64_t a, std::int64_t b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op != "//" && op != "%") refuse(fmt::format("the operator '{}'", op));
  if (b == 0) fail("it divides by zero");
  // Python rounds down, where C++ rounds toward zero.
  const std::int64_t quotient = a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  return op == "//" ? quotient : a - quotient * b;
}

bool is_less(const Value& left, const Value& right) {
  return left.is(Kind::string) ? left.string() < right.string() : left.integer() < right.integer();
}

bool contains(const Value& container, const Value& element) {
  if (container.is(Kind::string)) {
    return container.string().find(element.string()) != std::string::npos;
  }
  return std::ranges::count(container.elements(), element) > 0;
}

Value joined(List left, const List& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

// The elements that a slice picks from `all`, a string's characters or a list.
template <class Sequence>
Sequence pick(const Sequence& all, const Value& start, const Value& stop, std::int64_t step) {
  const std::int64_t size = std::ssize(all);
  const std::int64_t lowest = step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, std::int64_t absent) {
    if (bound.is(Kind::none)) return absent;
    const std::int64_t index = bound.integer();
    return std::clamp(index < 0 ? index + size : index, lowest, highest);
  };
  const std::int64_t first = resolve(start, step > 0 ? lowest : highest);
  const std::int64_t end = resolve(stop, step > 0 ? highest : lowest);
  Sequence picked;
  for (std::int64_t i = first; step > 0 ? i < end : i > end; i += step) picked.push_back(all[i]);
  return picked;
}

}  // namespace

Value apply_operator(std::string_view op, const Value& left, const Value& right) {
  if (op == "==") return left == right;
  if (op == "!=") return left != right;
  if (op == "<") return is_less(left, right);
  if (op == ">") return is_less(right, left);
  if (op == "<=") return !is_less(right, left);
  if (op == ">=") return !is_less(left, right);
  if (op == "in") return contains(right, left);
  if (op == "~") return left.text() + right.text();
  if (op == "+" && left.is(Kind::string)) return left.string() + right.string();
  if (op == "+" && left.is(Kind::list)) return joined(left.list(), right.list());
  if (left.is_number() && right.is_number()) {
    return calculate(op, small_integer(left), small_integer(right));
  }
  refuse(fmt::format("'{}' between {} and {}", op, left.description(), right.description()));
}

Value take_slice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  const std::int64_t stride = step.is(Kind::none) ? 1 : small_integer(step);
  if (stride == 0) fail("a slice has a step of zero");
  if (!sequence.is(Kind::string)) return pick(sequence.list(), start, stop, stride);
  std::string text;
  for (const auto c : pick(characters(sequence.string()), start, stop, stride)) text += c;
  return text;
}

}  // namespace gradatim::hub::jinja

#include "hub/jinja/operators.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "hub/jinja/format.h"
#include "hub/jinja/strings.h"

namespace gradatim::hub::jinja {
namespace {

using Kind = Value::Kind;
using Subtype = Value::Subtype;

[[noreturn]] void refuse_operands(std::string_view op, const Value& left, const Value& right) {
  refuse(fmt::format("'{}' between {} and {}", op, left.description(), right.description()));
}

Value calculate(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "**") return std::pow(a, b);
  if (b == 0) fail("it divides by zero");
  if (op != "/") refuse(fmt::format("'{}' on a fraction", op));
  return a / b;
}

// Python's integers never overflow, so ours must not do so unseen.
Value calculate(std::string_view op, std::int64_t a, std::int64_t b) {
  Value estimate = op == "//" || op == "%"
                       ? Value(static_cast<double>(a))
                       : calculate(op, static_cast<double>(a), static_cast<double>(b));
  if (op == "/" || (op == "**" && b < 0)) return estimate;
  if (std::abs(estimate.real()) >= (op == "**" ? 0x1p53 : 0x1p62))
    refuse("arithmetic on such large integers");
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "**") return std::int64_t{std::llround(estimate.real())};
  if (b == 0) fail("it divides by zero");
  // Python rounds down, where C++ rounds toward zero.
  const bool rounds_up = a % b != 0 && (a < 0) != (b < 0);
  return op == "//" ? a / b - (rounds_up ? 1 : 0) : a % b + (rounds_up ? b : 0);
}

bool contains(const Value& container, const Value& element) {
  if (container.is(Kind::string)) {
    return container.string().find(element.string()) != std::string::npos;
  }
  if (container.is(Kind::mapping)) return container.find(element) != nullptr;
  return std::ranges::count(container.elements(), element) > 0;
}

Value add_strings(const Value& left, const Value& right) {
  if (!left.is(Subtype::markup) && !right.is(Subtype::markup))
    return left.string() + right.string();
  return {escaped(left).string() + escaped(right).string(), Subtype::markup};
}

Value add_lists(const Value& left, const Value& right) {
  List all = left.list();
  all.insert(all.end(), right.list().begin(), right.list().end());
  if (!left.is_sequence() || left.subtype() != right.subtype()) refuse_operands("+", left, right);
  return {std::move(all), left.subtype()};
}

Value repeat(const Value& sequence, std::int64_t times) {
  if (!sequence.truth()) return sequence;
  const auto repeated = [&](const auto& part, std::int64_t bytes) {
    check_size(std::clamp<std::int64_t>(times, 0, kMaxValueBytes + 1) * bytes);
    std::remove_cvref_t<decltype(part)> all;
    for (std::int64_t i = 0; i < times; ++i) all.insert(all.end(), part.begin(), part.end());
    return Value(std::move(all), sequence.subtype());
  };
  return sequence.is(Kind::string) ? repeated(sequence.string(), std::ssize(sequence.string()))
                                   : repeated(sequence.list(), sequence.bytes());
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

bool is_less(const Value& left, const Value& right) {
  if (left.is(Kind::string)) return left.string() < right.string();
  if (left.is(Kind::list))
    return std::ranges::lexicographical_compare(left.list(), right.list(), is_less);
  return left.is_whole() && right.is_whole() ? left.integer() < right.integer()
                                             : left.real() < right.real();
}

Value escaped(const Value& value) {
  return value.is(Subtype::markup) ? value : Value(escape_html(value.text()), Subtype::markup);
}

Value apply_operator(std::string_view op, const Value& left, const Value& right) {
  if (op == "+" && left.is(Kind::string) && right.is(Kind::string)) return add_strings(left, right);
  if (op == "==") return left == right;
  if (op == "!=") return left != right;
  if (op == "<") return is_less(left, right);
  if (op == ">") return is_less(right, left);
  if (op == "<=") return !is_less(right, left);
  if (op == ">=") return !is_less(left, right);
  if (op == "in") return contains(right, left);
  if (op == "not in") return !contains(right, left);
  if (op == "~") return left.text() + right.text();
  if (left.is_whole() && right.is_whole()) return calculate(op, left.integer(), right.integer());
  if (left.is_number() && right.is_number()) return calculate(op, left.real(), right.real());
  if (op == "+" && left.is(Kind::list)) return add_lists(left, right);
  if (op == "%" && left.is(Kind::string))
    return percent_format(left.string(), right.is(Subtype::tuple) ? right.list() : List{right});
  if (op == "*") {
    const auto repeats = [](const Value& v) { return v.is(Kind::string) || v.is_sequence(); };
    if (repeats(left)) return repeat(left, right.integer());
    if (repeats(right)) return repeat(right, left.integer());
  }
  if (left.is(Kind::string)) fail("expected a string after '{}', not {}", op, right.description());
  refuse_operands(op, left, right);
}

Value take_slice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  // Clamping changes no result: no sequence is longer than the limit.
  const std::int64_t stride =
      step.is(Kind::none) ? 1 : std::clamp(step.integer(), -kMaxValueBytes, kMaxValueBytes);
  if (stride == 0) fail("a slice has a step of zero");
  if (!sequence.is(Kind::string))
    return {pick(sequence.list(), start, stop, stride), sequence.subtype()};
  std::string text;
  for (const auto c : pick(characters(sequence.string()), start, stop, stride)) text += c;
  return text;
}

}  // namespace gradatim::hub::jinja

// Pointwise ops of several operands: promote, broadcast, compute, round.
#include <gradatim/ops.h>

#include "base/dtype.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;
using ir::OpKind;

namespace {

// The shape that the tensors among `operands` broadcast to.
Shape common_shape(std::initializer_list<const Operand*> operands) {
  Shape shape;
  for (const Operand* operand : operands) {
    const auto* x = std::get_if<Tensor>(&operand->value);
    if (x == nullptr || broadcasts_to(x->shape(), shape)) continue;
    std::optional<Shape> wider = broadcast_shapes(shape, x->shape());
    if (!wider) {
      reject("shapes {} and {} do not broadcast; from the last axis on, extents must be equal or 1",
             to_string(shape), to_string(x->shape()));
    }
    shape = std::move(*wider);
  }
  return shape;
}

ir::Type common_type(const Operand& a, const Operand& b) {
  return {Promotion().add(a).add(b).dtype(), common_shape({&a, &b})};
}

Tensor as_type(const Operand& operand, const ir::Type& type) {
  const auto* x = std::get_if<Tensor>(&operand.value);
  if (x == nullptr) return constant(type, std::get<Scalar>(operand.value));
  return type_of(*x) == type ? *x : expanded(converted(*x, type.dtype), type.shape);
}

// The same in the compute dtype. A number goes there directly, so it keeps its precision.
Tensor as_widened(const Operand& operand, const ir::Type& type) {
  if (!is_half(type.dtype)) return as_type(operand, type);
  const auto* x = std::get_if<Tensor>(&operand.value);
  return as_type(x != nullptr ? Operand(converted(*x, type.dtype)) : operand,
                 {DType::f32, type.shape});
}

// The order of a braced list is fixed, unlike that of arguments, and so is the recorded graph.
std::vector<Tensor> operands_of(const Operand& a, const Operand& b, const ir::Type& type) {
  return {as_widened(a, type), as_widened(b, type)};
}

// Here a number is rounded to the tensor's dtype, so that a bf16 0.1 equals 0.1.
Tensor compare(std::string_view name, OpKind kind, const Operand& a, const Operand& b,
               bool swapped = false) {
  const Call call(name, a.site);
  const ir::Type type = common_type(a, b);
  std::vector<Tensor> sides = {widened(as_type(a, type)), widened(as_type(b, type))};
  if (swapped) std::swap(sides[0], sides[1]);
  return record(kind, std::move(sides));
}

// Division that truncates, and where Python's would differ from it.
struct Truncated {
  Tensor dividend;
  Tensor divisor;
  Tensor rest;
  Tensor too_high;
};

Truncated divide_truncating(const Operand& a, const Operand& b, const ir::Type& type) {
  const std::vector<Tensor> sides = operands_of(a, b, type);
  const Tensor rest = record(OpKind::rem, sides);
  const Tensor negative = rest < 0;
  const Tensor signs_differ = negative ^ (sides[1] < 0);
  return {sides[0], sides[1], rest, signs_differ & (rest != 0)};
}

Tensor power_by_squaring(Tensor base, std::int64_t exponent) {
  Tensor result;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = result.defined() ? result * base : base;
    if (exponent > 1) base = square(base);
  }
  return result.defined() ? result : ones_like(base);
}

// The powers that PyTorch, too, computes without a call to pow. Undefined for the others.
Tensor simple_power(const Tensor& base, double exponent) {
  if (exponent == 0.5) return sqrt(base);
  if (exponent == -0.5) return rsqrt(base);
  if (exponent == -1) return 1 / base;
  // In the other order, the gradient would overflow long before the derivative does.
  if (exponent == -2) return square(1 / base);
  if (exponent == 1 || exponent == 2 || exponent == 3) {
    return power_by_squaring(base, static_cast<std::int64_t>(exponent));
  }
  return {};
}

template <class T>
T number_as(const Scalar& number) {
  return std::visit([](auto value) { return static_cast<T>(value); }, number.value);
}

}  // namespace

Tensor detail::arithmetic(OpKind kind, const Operand& a, const Operand& b) {
  const Call call(ir::info(kind).name, a.site);
  ir::Type type = common_type(a, b);
  if (kind == OpKind::div || kind == OpKind::pow || kind == OpKind::atan2)
    type.dtype = floating_dtype(type.dtype);
  if (type.dtype == DType::boolean && kind == OpKind::add) kind = OpKind::bit_or;
  if (type.dtype == DType::boolean && kind == OpKind::mul) kind = OpKind::bit_and;
  return converted(record(kind, operands_of(a, b, type)), type.dtype);
}

Tensor operator+(const Operand& a, const Operand& b) { return arithmetic(OpKind::add, a, b); }
Tensor operator-(const Operand& a, const Operand& b) { return arithmetic(OpKind::sub, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return arithmetic(OpKind::mul, a, b); }
Tensor operator/(const Operand& a, const Operand& b) { return arithmetic(OpKind::div, a, b); }
Tensor operator&(const Operand& a, const Operand& b) { return arithmetic(OpKind::bit_and, a, b); }
Tensor operator|(const Operand& a, const Operand& b) { return arithmetic(OpKind::bit_or, a, b); }
Tensor operator^(const Operand& a, const Operand& b) { return arithmetic(OpKind::bit_xor, a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return arithmetic(OpKind::maximum, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return arithmetic(OpKind::minimum, a, b); }

Tensor operator==(const Operand& a, const Operand& b) { return compare("eq", OpKind::eq, a, b); }
Tensor operator!=(const Operand& a, const Operand& b) { return compare("ne", OpKind::ne, a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return compare("lt", OpKind::lt, a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare("le", OpKind::le, a, b); }
Tensor operator>(const Operand& a, const Operand& b) {
  return compare("gt", OpKind::lt, a, b, /*swapped=*/true);
}
Tensor operator>=(const Operand& a, const Operand& b) {
  return compare("ge", OpKind::le, a, b, /*swapped=*/true);
}

Tensor remainder(const Operand& a, const Operand& b) {
  const Call call("remainder", a.site);
  const ir::Type type = common_type(a, b);
  const Truncated t = divide_truncating(a, b, type);
  return converted(where(t.too_high, t.rest + t.divisor, t.rest), type.dtype);
}

Tensor floor_divide(const Operand& a, const Operand& b) {
  const Call call("floor_divide", a.site);
  const ir::Type type = common_type(a, b);
  const Truncated t = divide_truncating(a, b, type);
  Tensor quotient = record(OpKind::div, {t.dividend, t.divisor});
  if (is_floating(type.dtype)) {
    // The rounded quotient may be an integer that the exact one falls short of, as for 1 // 0.1.
    const Tensor exact = (t.dividend - t.rest) / t.divisor;
    quotient = round(where(t.divisor == 0, quotient, exact));
  }
  return converted(where(t.too_high, quotient - 1, quotient), type.dtype);
}

Tensor pow(const Operand& base, const Operand& exponent) {
  const Call call("pow", base.site);
  const ir::Type type = common_type(base, exponent);
  const auto* number = std::get_if<Scalar>(&exponent.value);
  if (is_floating(type.dtype) && number == nullptr) return arithmetic(OpKind::pow, base, exponent);
  const Tensor x = as_widened(base, type);
  if (is_floating(type.dtype)) {
    const Tensor power = simple_power(x, number_as<double>(*number));
    if (!power.defined()) return arithmetic(OpKind::pow, base, exponent);
    return converted(distinct(power, x), type.dtype);
  }
  if (number == nullptr || number_as<std::int64_t>(*number) < 0) {
    reject("an integer base needs a floating-point exponent, or a number that is not negative");
  }
  return distinct(power_by_squaring(x, number_as<std::int64_t>(*number)), x);
}

// Not a maximum and a minimum: at a bound, x gets the whole gradient.
Tensor clamp(const Input& x, const Operand& low, const Operand& high) {
  const Call call("clamp", x.site);
  const Operand value(x);
  const ir::Type type{Promotion().add(value).add(low).add(high).dtype(),
                      common_shape({&value, &low, &high})};
  Tensor result = as_type(value, type);
  const Tensor lower = as_type(low, type);
  const Tensor below = result < lower;
  result = where(below | isnan(lower), lower, result);
  const Tensor upper = as_type(high, type);
  const Tensor above = result > upper;
  return where(above | isnan(upper), upper, result);
}

Tensor where(const Input& condition, const Operand& if_true, const Operand& if_false) {
  const Call call("where", condition.site);
  if (condition.dtype() != DType::boolean) {
    reject("the condition is {}, not bool; compare it with 0", describe(condition));
  }
  const Operand mask(condition);
  const ir::Type type{Promotion().add(if_true).add(if_false).dtype(),
                      common_shape({&mask, &if_true, &if_false})};
  return record(OpKind::select,
                {expanded(condition, type.shape), as_type(if_true, type), as_type(if_false, type)});
}

}  // namespace gradatim

#include "tensor/promotion.h"

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "tensor/primitives.h"

namespace gradatim::detail {
namespace {

int kind_of(DType dtype) {
  return static_cast<int>(dtype != DType::boolean) + static_cast<int>(is_floating(dtype));
}

void merge(std::optional<DType>& into, DType dtype) { into = promote(into.value_or(dtype), dtype); }

}  // namespace

DType promote(DType a, DType b) {
  return is_half(a) && is_half(b) && a != b ? DType::f32 : std::max(a, b);
}

Promotion& Promotion::add(const Tensor& x) {
  merge(x.rank() > 0 ? with_axes_ : rank_zero_, x.dtype());
  return *this;
}

Promotion& Promotion::add(const Operand& x) {
  if (const auto* tensor = std::get_if<Tensor>(&x.value)) return add(*tensor);
  // In the order of the alternatives of Scalar.
  constexpr std::array kDTypes = {DType::boolean, DType::i64, DType::f32};
  merge(numbers_, kDTypes[std::get<Scalar>(x.value).value.index()]);
  return *this;
}

DType Promotion::dtype() const {
  DType result = DType::boolean;
  for (const std::optional<DType>& group : {with_axes_, rank_zero_, numbers_}) {
    if (group && kind_of(*group) > kind_of(result)) result = *group;
  }
  return result;
}

DType compute_dtype(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

DType floating_dtype(DType dtype) { return is_floating(dtype) ? dtype : DType::f32; }

Tensor widened(const Tensor& x) { return converted(x, compute_dtype(x.dtype())); }

Tensor widened_floating(const Tensor& x) {
  if (!is_floating(x.dtype())) {
    reject("{} is not floating-point; convert it with astype", describe(x));
  }
  return widened(x);
}

Tensor in_compute_dtype(std::string_view name, const Input& x, const Formula& formula) {
  const Call call(name, x.site);
  const DType dtype = floating_dtype(x.dtype());
  return converted(formula(converted(x, compute_dtype(dtype))), dtype);
}

}  // namespace gradatim::detail

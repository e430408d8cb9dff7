#include "formulas/pointwise.h"

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim::detail {

Tensor in_f64(std::string_view name, const Input& x, const Formula& formula) {
  const Call call(name, x.site);
  return converted(formula(converted(x, DType::f64)), floating_dtype(x.dtype()));
}

Tensor polynomial(const Tensor& x, std::span<const double> coefficients) {
  Tensor value = constant(type_of(x), coefficients.back());
  for (const double coefficient : coefficients | std::views::reverse | std::views::drop(1))
    value = value * x + coefficient;
  return value;
}

Tensor magnitude(const Tensor& x) { return where(x < 0, -x, x); }

}  // namespace gradatim::detail

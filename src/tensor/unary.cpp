// Pointwise ops of one tensor.
#include <gradatim/ops.h>

#include <cmath>
#include <numbers>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;
using ir::OpKind;

namespace {

template <OpKind Kind>
Tensor primitive(const Input& x) {
  return in_compute_dtype(ir::info(Kind).name, x,
                          [](const Tensor& v) { return record(Kind, {v}); });
}

Tensor keeping_dtype(OpKind kind, const Input& x) {
  const Call call(ir::info(kind).name, x.site);
  return converted(record(kind, {widened(x)}), x.dtype());
}

Tensor rounding(OpKind kind, const Input& x) {
  const Call call(ir::info(kind).name, x.site);
  return is_floating(x.dtype()) ? keeping_dtype(kind, x) : distinct(x, x);
}

}  // namespace

Tensor astype(const Input& x, DType dtype) {
  const Call call("astype", x.site);
  return distinct(converted(x, dtype), x);
}

Tensor operator-(const Input& x) { return keeping_dtype(OpKind::neg, x); }
Tensor operator~(const Input& x) { return keeping_dtype(OpKind::bit_not, x); }
Tensor abs(const Input& x) { return keeping_dtype(OpKind::abs, x); }

Tensor floor(const Input& x) { return rounding(OpKind::floor, x); }
Tensor ceil(const Input& x) { return rounding(OpKind::ceil, x); }
Tensor round(const Input& x) { return rounding(OpKind::round, x); }

Tensor sqrt(const Input& x) { return primitive<OpKind::sqrt>(x); }
Tensor exp(const Input& x) { return primitive<OpKind::exp>(x); }
Tensor expm1(const Input& x) { return primitive<OpKind::expm1>(x); }
Tensor log(const Input& x) { return primitive<OpKind::log>(x); }
Tensor log1p(const Input& x) { return primitive<OpKind::log1p>(x); }
Tensor sin(const Input& x) { return primitive<OpKind::sin>(x); }
Tensor cos(const Input& x) { return primitive<OpKind::cos>(x); }
Tensor tanh(const Input& x) { return primitive<OpKind::tanh>(x); }
Tensor erf(const Input& x) { return primitive<OpKind::erf>(x); }
Tensor sigmoid(const Input& x) { return primitive<OpKind::sigmoid>(x); }

Tensor sign(const Input& x) {
  const Call call("sign", x.site);
  if (x.dtype() == DType::boolean) return distinct(x, x);
  const Tensor positive = converted(x > 0, x.dtype());
  return positive - converted(x < 0, x.dtype());
}

Tensor square(const Input& x) {
  const Call call("square", x.site);
  return x * x;
}

Tensor rsqrt(const Input& x) {
  return in_compute_dtype("rsqrt", x, [](const Tensor& v) { return 1 / sqrt(v); });
}

// Not a maximum, which would give half of the gradient at 0.
Tensor relu(const Input& x) {
  const Call call("relu", x.site);
  return where(x <= 0, 0, x);
}

Tensor silu(const Input& x) {
  return in_compute_dtype("silu", x, [](const Tensor& v) { return v * sigmoid(v); });
}

Tensor softplus(const Input& x) {
  return in_compute_dtype("softplus", x, [](const Tensor& v) {
    // PyTorch's threshold. The inner `where` keeps an overflow out of the gradient.
    const Tensor large = v > 20;
    return where(large, v, log1p(exp(where(large, 0, v))));
  });
}

Tensor gelu(const Input& x) {
  return in_compute_dtype("gelu", x, [](const Tensor& v) {
    return v * (0.5 * (1 + erf(v * (std::numbers::sqrt2 / 2))));
  });
}

Tensor gelu_tanh(const Input& x) {
  return in_compute_dtype("gelu_tanh", x, [](const Tensor& v) {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return v * (0.5 * (1 + tanh(v * (kScale + kScale * 0.044715 * square(v)))));
  });
}

Tensor isnan(const Input& x) {
  const Call call("isnan", x.site);
  return x != x;
}

Tensor isfinite(const Input& x) {
  const Call call("isfinite", x.site);
  return is_floating(x.dtype()) ? abs(x) < HUGE_VAL : ones(x.shape(), DType::boolean);
}

}  // namespace gradatim

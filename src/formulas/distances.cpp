#include <gradatim/counting.h>
#include <gradatim/distances.h>

#include <cmath>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

// x^exponent for x that is not negative, with a value and a slope of 0 at 0.
Tensor power_flat_at_zero(const Tensor& x, double exponent) {
  const Tensor is_zero = x == 0;
  return where(is_zero, 0, pow(where(is_zero, 1, x), exponent));
}

Tensor norm_of(const Tensor& x, double p, const Axes& axes, bool keep_dims) {
  if (std::isnan(p)) reject("p must not be NaN");
  if (p == 0) return count_nonzero(x, axes, keep_dims);
  if (p == 1) return sum(abs(x), axes, keep_dims);
  if (p == 2) return power_flat_at_zero(sum(square(x), axes, keep_dims), 0.5);
  if (std::isinf(p)) return (p > 0 ? amax : amin)(abs(x), axes, keep_dims);
  const Tensor norm =
      power_flat_at_zero(sum(power_flat_at_zero(abs(x), p), axes, keep_dims), 1 / p);
  return p > 0 ? norm : where(any(x == 0, axes, keep_dims), 0, norm);
}

// The dtype of their distances.
DType checked_rows(const Tensor& a, const Tensor& b) {
  if (a.rank() < 2 || b.rank() < 2 || a.size(-1) != b.size(-1))
    reject("{} and {} must both be [..., rows, width], with one width", describe(a), describe(b));
  return floating_dtype(promote(a.dtype(), b.dtype()));
}

}  // namespace

Tensor vector_norm(const Input& x, double p, const Axes& axes, bool keep_dims) {
  const Call call("vector_norm", x.site);
  return converted(norm_of(widened_floating(x), p, axes, keep_dims), x.dtype());
}

Tensor cdist(const Input& a, const Tensor& b, double p) {
  const Call call("cdist", a.site);
  const DType dtype = checked_rows(a, b);
  if (p < 0) reject("p is {}, but must not be negative", p);
  const Tensor rows = unsqueeze(converted(a, compute_dtype(dtype)), -2);
  const Tensor differences = rows - unsqueeze(converted(b, compute_dtype(dtype)), -3);
  if (!std::isinf(p) || a.size(-1) == 0)
    return converted(norm_of(differences, std::isinf(p) ? 1 : p, -1, false), dtype);

  const Tensor sizes = abs(differences);
  const Tensor largest = amax(sizes, -1, /*keep_dims=*/true);
  const Tensor ties = sum(where(sizes == largest, sizes, 0), -1);
  return converted(redirect_gradient(squeeze(largest, -1), ties), dtype);
}

Tensor cdist_by_product(const Input& a, const Tensor& b) {
  const Call call("cdist_by_product", a.site);
  const DType dtype = checked_rows(a, b);
  const Tensor rows = converted(a, compute_dtype(dtype));
  const Tensor columns = transpose(converted(b, compute_dtype(dtype)));
  const Tensor row_squares = sum(square(rows), -1, /*keep_dims=*/true);
  const Tensor squares = row_squares + sum(square(columns), -2, /*keep_dims=*/true);
  return converted(power_flat_at_zero(relu(squares - 2 * matmul(rows, columns)), 0.5), dtype);
}

}  // namespace gradatim

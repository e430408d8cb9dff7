#include <gradatim/ops.h>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

std::string batch_letters(std::size_t count) { return std::string("ABCDEFGHIJKLMNOP", count); }

// x[..., k] times a matrix with the axes "kn" or "nk". No reshape hides the leading axes of x.
Tensor rows_times_matrix(const Tensor& x, const Tensor& matrix, const char* axes) {
  const std::string rows = x.rank() == 1 ? "" : batch_letters(x.rank() - 2) + "m";
  return contract(x, matrix, rows + "k," + axes + "->" + rows + "n");
}

Tensor batched_product(const Tensor& a, const Tensor& b, const Shape& batch) {
  const std::string letters = batch_letters(batch.size());
  const Tensor left = expanded(a, joined(batch, {a.size(-2), a.size(-1)}));
  const Tensor right = expanded(b, joined(batch, {b.size(-2), b.size(-1)}));
  return contract(left, right, letters + "mk," + letters + "kn->" + letters + "mn");
}

Tensor product(const Tensor& a, const Tensor& b, const Shape& batch) {
  if (b.rank() == 1) return squeeze(rows_times_matrix(a, unsqueeze(b, 1), "kn"), -1);
  if (b.rank() == 2) return rows_times_matrix(a, b, "kn");
  if (a.rank() == 1) return squeeze(batched_product(unsqueeze(a, 0), b, batch), -2);
  return batched_product(a, b, batch);
}

Shape batch_of(const Tensor& x) { return leading(x.shape(), std::min(x.rank(), 2)); }

}  // namespace

Tensor matmul(const Input& a, const Input& b) {
  const Call call("matmul", a.site);
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    reject("cannot multiply {} by {}; the first needs as many columns as the second has rows",
           describe(a), describe(b));
  }
  const std::optional<Shape> batch = broadcast_shapes(batch_of(a), batch_of(b));
  if (!batch) reject("the leading axes of {} and {} do not broadcast", describe(a), describe(b));
  const DType dtype = promote(a.dtype(), b.dtype());
  const Tensor left = converted(a, compute_dtype(dtype));
  return converted(product(left, converted(b, compute_dtype(dtype)), *batch), dtype);
}

Tensor linear(const Input& x, const Tensor& weight, const Tensor& bias) {
  const Call call("linear", x.site);
  if (x.rank() == 0 || weight.rank() != 2 || x.size(-1) != weight.size(1)) {
    reject("the input {} and the weight {} must be shaped [..., in] and [out, in]", describe(x),
           describe(weight));
  }
  if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
    reject("the weight {} and the bias {} must be shaped [out, in] and [out]", describe(weight),
           describe(bias));
  }
  DType dtype = promote(x.dtype(), weight.dtype());
  if (bias.defined()) dtype = promote(dtype, bias.dtype());
  const DType wide = compute_dtype(dtype);
  const Tensor rows = converted(x, wide);
  const Tensor y = rows_times_matrix(rows, converted(weight, wide), "nk");
  return converted(bias.defined() ? y + converted(bias, wide) : y, dtype);
}

}  // namespace gradatim

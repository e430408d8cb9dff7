#include <gradatim/compiler.h>
#include <gradatim/counting.h>

#include "base/dtype.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

Tensor flattened(const Tensor& x) { return reshaped(x, {x.numel()}); }

// It takes PyTorch's path through the table, so that the two agree even on one with a NaN.
Tensor bisect(const Tensor& sorted, const Tensor& values, Side side) {
  const std::int64_t extent = sorted.size(-1);
  Tensor start = zeros(values.shape(), DType::i64);
  Tensor end = full(values.shape(), extent, DType::i64);
  for (std::int64_t longest = extent; longest > 0; longest /= 2) {
    const Tensor sum = start + end;
    const Tensor middle = record(ir::OpKind::div, {sum, constant(type_of(sum), 2)});
    // A search that has ended may stand past the table, and then stays there.
    const Tensor entry = gather(sorted, -1, minimum(middle, extent - 1));
    const Tensor is_before = side == Side::left ? entry >= values : entry > values;
    const Tensor after = minimum(middle + 1, end);
    start = where(is_before, start, after);
    end = where(is_before, middle, end);
  }
  return start;
}

Tensor range_end(const Operand& end, DType dtype) {
  const auto* x = std::get_if<Tensor>(&end.value);
  if (x == nullptr) return full({}, std::get<Scalar>(end.value), dtype);
  if (x->numel() != 1) reject("an end of the range is {}, but must be one number", describe(*x));
  return converted(reshaped(*x, {}), dtype);
}

}  // namespace

Tensor searchsorted(const Input& sorted, const Tensor& values, Side side) {
  const Call call("searchsorted", sorted.site);
  if (sorted.rank() == 1) return reshaped(bisect(sorted, flattened(values), side), values.shape());
  if (sorted.rank() == 0 || values.rank() != sorted.rank() ||
      leading(sorted.shape(), 1) != leading(values.shape(), 1)) {
    reject("the table {} must be a vector, or differ from the values {} only along the last axis",
           describe(sorted), describe(values));
  }
  return bisect(sorted, values, side);
}

Tensor bincount(const Input& x, std::int64_t length, const Tensor& weights) {
  const Call call("bincount", x.site);
  if (!is_integer(x.dtype()))
    reject("{} must hold integers; to count real numbers, use histogram", describe(x));
  if (weights.defined() && weights.shape() != x.shape())
    reject("{} and the weights {} must have the same shape", describe(x), describe(weights));
  Tensor terms = weights.defined() ? flattened(weights) : ones({x.numel()}, DType::i64);
  if (!is_floating(terms.dtype())) terms = converted(terms, DType::i64);
  const Tensor bins = flattened(x);
  return scatter_add(zeros({length}, terms.dtype()), 0, bins, terms);
}

Tensor histogram(const Input& x, std::int64_t bins, const Operand& low, const Operand& high) {
  const Call call("histogram", x.site);
  if (bins < 1) reject("there are {} bins, but must be at least 1", bins);
  const DType dtype = is_floating(x.dtype()) ? compute_dtype(x.dtype()) : DType::f64;
  const Tensor first = range_end(low, dtype);
  const Tensor last = range_end(high, dtype);
  const Tensor width = last - first;
  const Tensor is_finite = isfinite(width);
  check(is_finite & (width > 0), "the range of a histogram must be finite, and its ends in order");

  const Tensor values = converted(flattened(x), dtype);
  const Tensor is_above_first = values >= first;
  const Tensor is_inside = is_above_first & (values <= last);
  const Tensor bin = converted((values - first) * bins / width, DType::i64);
  return bincount(clamp(bin, 0, bins - 1), bins, is_inside);
}

Tensor count_nonzero(const Input& x, const Axes& axes, bool keep_dims) {
  const Call call("count_nonzero", x.site);
  return sum(converted(x, DType::boolean), axes, keep_dims);
}

}  // namespace gradatim

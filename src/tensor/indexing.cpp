// Joining and indexing.
#include <gradatim/ops.h>

#include "base/dtype.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;
using ir::OpKind;

namespace {

Tensor as_indices(const Tensor& indices) {
  if (!is_integer(indices.dtype())) {
    reject("the indices are {}, but must be integers", describe(indices));
  }
  return converted(indices, DType::i64);
}

bool match_off_axis(const Tensor& a, const Tensor& b, int axis) {
  return a.rank() == b.rank() && with_extent(a.shape(), axis, b.shape()[axis]) == b.shape();
}

}  // namespace

Tensor concat(const std::vector<Tensor>& parts, int axis, Site site) {
  const Call call("concat", site);
  if (parts.empty()) reject("there must be at least one part");
  axis = checked_axis(parts[0], axis);
  DType dtype = parts[0].dtype();
  for (const Tensor& part : parts) {
    if (!match_off_axis(parts[0], part, axis)) {
      reject("{} and {} may differ only along axis {}", describe(parts[0]), describe(part), axis);
    }
    dtype = promote(dtype, part.dtype());
  }
  std::vector<Tensor> operands = parts;
  for (Tensor& operand : operands) operand = converted(operand, dtype);
  return record(OpKind::concat, std::move(operands), {{"axis", axis}});
}

Tensor stack(const std::vector<Tensor>& parts, int axis, Site site) {
  const Call call("stack", site);
  std::vector<Tensor> slices = parts;
  for (Tensor& part : slices) {
    if (part.shape() != parts[0].shape()) {
      reject("{} and {} must have the same shape", describe(parts[0]), describe(part));
    }
    part = unsqueeze(part, axis);
  }
  return concat(slices, axis);
}

Tensor pad(const Input& x, int axis, std::int64_t before, std::int64_t after, Scalar value) {
  const Call call("pad", x.site);
  if (before < 0 || after < 0) {
    reject("cannot pad by {} and {}; use slice to shorten an axis", before, after);
  }
  axis = checked_axis(x, axis);
  std::vector<Tensor> parts;
  if (before > 0) parts.push_back(full(with_extent(x.shape(), axis, before), value, x.dtype()));
  parts.push_back(x);
  if (after > 0) parts.push_back(full(with_extent(x.shape(), axis, after), value, x.dtype()));
  return parts.size() == 1 ? distinct(x, x) : concat(parts, axis);
}

Tensor gather(const Input& x, int axis, const Tensor& indices) {
  const Call call("gather", x.site);
  axis = checked_axis(x, axis);
  std::optional<Shape> shape;
  if (x.rank() == indices.rank()) {
    shape = broadcast_shapes(with_extent(x.shape(), axis, 1), indices.shape());
  }
  if (!shape) {
    reject("{} and the indices {} must have the same rank, and broadcast on every axis but {}",
           describe(x), describe(indices), axis);
  }
  return record(
      OpKind::gather,
      {expanded(x, with_extent(*shape, axis, x.size(axis))), expanded(as_indices(indices), *shape)},
      {{"axis", axis}});
}

Tensor scatter_add(const Input& x, int axis, const Tensor& indices, const Tensor& updates) {
  const Call call("scatter_add", x.site);
  axis = checked_axis(x, axis);
  if (!match_off_axis(x, updates, axis)) {
    reject("{} and the updates {} may differ only along axis {}", describe(x), describe(updates),
           axis);
  }
  const DType dtype = promote(x.dtype(), updates.dtype());
  const DType wide = compute_dtype(dtype);
  const Tensor sums = record(OpKind::scatter_add,
                             {converted(x, wide), expanded(as_indices(indices), updates.shape()),
                              converted(updates, wide)},
                             {{"axis", axis}});
  return converted(sums, dtype);
}

Tensor take(const Input& x, const Tensor& indices, int axis) {
  const Call call("take", x.site);
  axis = checked_axis(x, axis);
  const Shape along_axis = with_extent(Shape(x.rank(), 1), axis, indices.numel());
  const Tensor slices = gather(x, axis, reshaped(as_indices(indices), along_axis));
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return reshaped(slices, shape);
}

}  // namespace gradatim

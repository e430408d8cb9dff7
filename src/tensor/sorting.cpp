#include <gradatim/ops.h>
#include <gradatim/sorting.h>

#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim {

using namespace detail;

namespace {

Tensor sorted_positions(const Tensor& x, int axis, bool descending, std::int64_t size) {
  return record(ir::OpKind::sort, {widened(x)},
                {{"axis", axis}, {"descending", descending ? 1 : 0}, {"size", size}});
}

}  // namespace

Sorted sort(const Input& x, int axis, bool descending) {
  const Call call("sort", x.site);
  const Tensor indices = argsort(x, axis, descending);
  return {gather(x, axis, indices), indices};
}

Tensor argsort(const Input& x, int axis, bool descending) {
  const Call call("argsort", x.site);
  axis = checked_axis(x, axis);
  return sorted_positions(x, axis, descending, x.size(axis));
}

Sorted topk(const Input& x, std::int64_t k, int axis, bool largest) {
  const Call call("topk", x.site);
  axis = checked_axis(x, axis);
  if (k < 0 || k > x.size(axis)) {
    reject("k is {}, but must be from 0 to {}, the extent of axis {} of {}", k, x.size(axis), axis,
           describe(x));
  }
  const Tensor indices = sorted_positions(x, axis, largest, k);
  return {gather(x, axis, indices), indices};
}

}  // namespace gradatim

// `x[...]`. Positions and slices are views. Index tensors are applied last, together.
#include <gradatim/ops.h>

#include <algorithm>

#include "base/dtype.h"
#include "tensor/primitives.h"

namespace gradatim {

using namespace detail;

namespace {

struct IndexedAxis {
  int axis;
  Tensor indices;
};

template <class Kind>
int count_of(const Subscripts& subscripts) {
  const auto is_kind = [](const Subscript& s) { return std::holds_alternative<Kind>(s.value); };
  return static_cast<int>(std::ranges::count_if(subscripts.list, is_kind));
}

// A negative index counts from the end.
Tensor from_start(const Tensor& indices, std::int64_t extent) {
  if (!is_integer(indices.dtype()) || indices.dtype() == DType::u8) {
    reject(
        "the indices are {}, but must be i32 or i64. No shape may depend on values, so apply a "
        "mask with where",
        describe(indices));
  }
  const Tensor wide = converted(indices, DType::i64);
  return where((wide < 0) & (wide >= -extent), wide + extent, wide);
}

// The indices broadcast, and their axes take the place of the indexed ones. If those are not
// neighbours, the new axes come first.
Tensor take_together(Tensor x, const std::vector<IndexedAxis>& indexed) {
  const int count = static_cast<int>(indexed.size());
  int first = indexed.front().axis;
  if (count == 1) return take(x, from_start(indexed[0].indices, x.size(first)), first);

  Tensor flat = constant({DType::i64, {}}, 0);
  std::vector<int> order;
  std::int64_t joined_extent = 1;
  for (const auto& [axis, indices] : indexed) {
    // The look-up checks this axis's range, which the flat index would hide.
    flat = flat * x.size(axis) + take(arange(x.size(axis)), from_start(indices, x.size(axis)));
    joined_extent *= x.size(axis);
    order.push_back(axis);
  }
  if (indexed.back().axis - first >= count) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    x = permute(x, order);
    first = 0;
  }
  Shape shape = with_extent(x.shape(), first, joined_extent);
  shape.erase(shape.begin() + first + 1, shape.begin() + first + count);
  return take(reshaped(x, shape), flat, first);
}

}  // namespace

const Tensor Tensor::operator[](const Subscripts& subscripts) const {
  const Call call("index", subscripts.site);
  const int named = count_of<std::int64_t>(subscripts) + count_of<Slice>(subscripts) +
                    count_of<Tensor>(subscripts);
  if (named > rank()) reject("{} has too few axes for {} subscripts", describe(*this), named);
  if (count_of<Ellipsis>(subscripts) > 1) reject("there may be only one Ellipsis");

  Tensor x = *this;
  std::vector<IndexedAxis> indexed;
  int axis = 0;
  for (const auto& [value] : subscripts.list) {
    if (const auto* position = std::get_if<std::int64_t>(&value)) {
      x = select(x, axis, *position);
    } else if (const auto* range = std::get_if<Slice>(&value)) {
      x = slice(x, axis++, range->start.value_or(0), range->stop.value_or(INT64_MAX), range->step);
    } else if (const auto* indices = std::get_if<Tensor>(&value)) {
      indexed.push_back({axis++, *indices});
    } else if (std::holds_alternative<NewAxis>(value)) {
      x = unsqueeze(x, axis++);
    } else {
      axis += rank() - named;
    }
  }
  return indexed.empty() ? distinct(x, *this) : take_together(x, indexed);
}

}  // namespace gradatim

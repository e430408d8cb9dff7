#include "base/shape.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"

namespace gradatim {

std::int64_t numel(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

Strides contiguous_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

void check_shape(const Shape& shape) {
  if (shape.size() > kMaxRank) fail("shape {} has more than {} axes", to_string(shape), kMaxRank);
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", to_string(shape));
    // An empty axis counts as 1, since the strides of the others must not overflow either.
    if (extent > kMaxElements / count)
      fail("shape {} has more than 2^48 elements", to_string(shape));
    count *= std::max<std::int64_t>(extent, 1);
  }
}

}  // namespace gradatim

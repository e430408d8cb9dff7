#include <fmt/ranges.h>
#include <gradatim/arrays.h>

#include <algorithm>
#include <numeric>

#include "tensor/primitives.h"

namespace gradatim {

using namespace detail;

namespace {

// Each element's column minus its row.
Tensor diagonals(const Tensor& x) {
  if (x.rank() < 2) reject("{} is no matrix; it needs at least two axes", describe(x));
  return arange(x.size(-1)) - unsqueeze(arange(x.size(-2)), 1);
}

}  // namespace

Tensor eye(std::int64_t size, DType dtype, Site site) {
  const Call call("eye", site);
  return astype(unsqueeze(arange(size), 1) == arange(size), dtype);
}

Tensor linspace(double first, double last, std::int64_t count, DType dtype, Site site) {
  const Call call("linspace", site);
  const Tensor position = arange(count, DType::f64);
  const auto gaps = static_cast<double>(std::max<std::int64_t>(count - 1, 1));
  const double step = (last - first) / gaps;
  // Each half counts from its own end, so that both ends are exact.
  return astype(
      where(2 * position < gaps, first + position * step, last - (gaps - position) * step), dtype);
}

Tensor one_hot(const Input& indices, std::int64_t classes, DType dtype) {
  const Call call("one_hot", indices.site);
  // The look-up checks the range.
  return astype(unsqueeze(take(arange(classes), indices), -1) == arange(classes), dtype);
}

Tensor tril(const Input& x, std::int64_t diagonal) {
  const Call call("tril", x.site);
  return where(diagonals(x) <= diagonal, x, zeros_like(x));
}

Tensor triu(const Input& x, std::int64_t diagonal) {
  const Call call("triu", x.site);
  return where(diagonals(x) >= diagonal, x, zeros_like(x));
}

Tensor flatten(const Input& x, int first, int last) {
  const Call call("flatten", x.site);
  if (x.rank() == 0) return flatten(unsqueeze(x, 0), first, last);
  Shape shape = x.shape();
  const auto begin = shape.begin() + checked_axis(x, first);
  const auto end = shape.begin() + checked_axis(x, last) + 1;
  if (begin >= end) reject("axis {} of {} comes after axis {}", first, describe(x), last);
  *begin = numel(Shape(begin, end));
  shape.erase(begin + 1, end);
  return reshape(x, shape);
}

std::vector<Tensor> split(const Input& x, std::int64_t size, int axis) {
  const Call call("split", x.site);
  if (size <= 0) reject("the size is {}, but must be positive", size);
  std::vector<std::int64_t> sizes(x.size(axis) / size, size);
  if (x.size(axis) % size > 0 || sizes.empty()) sizes.push_back(x.size(axis) % size);
  return split(x, sizes, axis);
}

std::vector<Tensor> split(const Input& x, const std::vector<std::int64_t>& sizes, int axis) {
  const Call call("split", x.site);
  const auto fits = [&](std::int64_t size) { return size >= 0 && size <= x.size(axis); };
  if (!std::ranges::all_of(sizes, fits) || std::reduce(sizes.begin(), sizes.end()) != x.size(axis))
    reject("the sizes {} do not add up to axis {} of {}", sizes, axis, describe(x));
  std::vector<Tensor> parts;
  for (std::int64_t start = 0; const std::int64_t size : sizes) {
    parts.push_back(slice(x, axis, start, start + size));
    start += size;
  }
  return parts;
}

}  // namespace gradatim

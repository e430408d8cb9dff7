#include <gradatim/grouped_matmul.h>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

// Random sizes leave some groups empty, and sometimes rows in no group.
Tensor offsets_within(const Tensor& sizes, std::int64_t extent) {
  return minimum(cumsum(sizes, 0), extent);
}

// The group of a position, or -1.
std::int64_t group_at(std::int64_t position, const Array& sizes) {
  for (std::int64_t group = 0; group < sizes.type.numel(); ++group) {
    position -= sizes.integer(group);
    if (position < 0) return group;
  }
  return -1;
}

// For all three forms. With `transposed`, b's matrices are stored so.
Reals multiply_groups(const Arrays& x, bool transposed = false) {
  const auto& [a, b, sizes] = std::tie(x[0], x[1], x[2]);
  const std::int64_t rows = a.type.shape.end()[-2];
  const std::int64_t depth = a.type.shape.back();
  const std::int64_t columns = b.type.shape.end()[transposed ? -2 : -1];
  const bool by_row = b.type.rank() == 3;
  const bool by_column = a.type.rank() == 3;
  const bool by_depth = !by_row && !by_column;
  Reals result((by_depth ? sizes.type.numel() : 1) * rows * columns);
  for (std::int64_t i = 0; i < rows * columns * depth; ++i) {
    const std::int64_t m = i / depth / columns;
    const std::int64_t n = i / depth % columns;
    const std::int64_t k = i % depth;
    const std::int64_t group = group_at(by_row ? m : by_column ? n : k, sizes);
    if (group < 0) continue;
    const std::int64_t in_b = transposed ? (n * depth) + k : (k * columns) + n;
    result[(by_depth ? group * rows * columns : 0) + (m * columns) + n] +=
        a.real((by_column ? group * rows * depth : 0) + (m * depth) + k) *
        b.real((by_row ? group * depth * columns : 0) + in_b);
  }
  return result;
}

Signature grouped(Shape a, Shape b, std::int64_t groups, std::int64_t largest_group) {
  return {{std::move(a)}, {std::move(b)}, indices({groups}, largest_group + 1)};
}

}  // namespace

std::vector<Case> grouped_cases() {
  const auto reference = [](const Arrays& x) { return multiply_groups(x); };
  return {
      {.name = "grouped_matmul/rows",
       .op =
           [](const Tensors& x) {
             return grouped_matmul(x[0], x[1], offsets_within(x[2], x[0].size(0)));
           },
       .signatures = {grouped({13, 5}, {4, 5, 3}, 4, 5), grouped({2, 1}, {7, 1, 1}, 7, 1),
                      grouped({9, 4}, {1, 4, 2}, 1, 9), grouped({0, 4}, {2, 4, 2}, 2, 1),
                      grouped({3, 0}, {2, 0, 2}, 2, 2), grouped({3, 4}, {0, 4, 2}, 0, 1),
                      grouped({150, 70}, {3, 70, 50}, 3, 80)},
       .reference = reference},
      {.name = "grouped_matmul/transposed_weights",
       .op =
           [](const Tensors& x) {
             return grouped_matmul(x[0], transpose(x[1], 1, 2), offsets_within(x[2], x[0].size(0)));
           },
       .signatures = {grouped({40, 6}, {3, 19, 6}, 3, 25)},
       .dtypes = {DType::f32, DType::f16},
       .reference = [](const Arrays& x) { return multiply_groups(x, /*transposed=*/true); }},
      {.name = "grouped_matmul/columns",
       .op =
           [](const Tensors& x) {
             return grouped_matmul(x[0], x[1], offsets_within(x[2], x[1].size(1)));
           },
       .signatures = {grouped({3, 4, 5}, {5, 11}, 3, 6)},
       .dtypes = {DType::f32},
       .reference = reference},
      {.name = "grouped_matmul/depth",
       .op =
           [](const Tensors& x) {
             return grouped_matmul(x[0], x[1], offsets_within(x[2], x[1].size(0)));
           },
       .signatures = {grouped({4, 17}, {17, 3}, 6, 4), grouped({4, 0}, {0, 3}, 2, 1)},
       .dtypes = {DType::f32, DType::bf16},
       .reference = reference},
  };
}

}  // namespace gradatim::ops

#include <gradatim/sorting.h>

#include <algorithm>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

// Along the last axis, by picking the first extreme of those that are left.
Reals picked_positions(const Array& x, bool descending, std::int64_t count) {
  const Reals all = reals(x);
  const std::int64_t length = x.type.shape.back();
  Reals positions;
  for (auto start = all.begin(); start != all.end(); start += length) {
    Reals row(start, start + length);
    for (std::int64_t i = 0; i < std::min(count, length); ++i) {
      const auto first = descending ? std::ranges::max_element(row) : std::ranges::min_element(row);
      positions.push_back(static_cast<double>(first - row.begin()));
      *first = descending ? -kInf : kInf;
    }
  }
  return positions;
}

Case top_positions(std::string name, std::int64_t k, bool largest, const std::vector<Shape>& shapes,
                   DTypes dtypes = {DType::f32, DType::i64}) {
  return {.name = std::move(name),
          .op = [=](const Tensors& x) { return topk(x[0], k, -1, largest).indices; },
          .signatures = each(shapes),
          .dtypes = std::move(dtypes),
          .reference = [=](const Arrays& x) { return picked_positions(x[0], largest, k); }};
}

}  // namespace

// The lengths reach each of the CPU's methods, and one, two and several passes of the GPU's.
std::vector<Case> sorting_cases() {
  const Array awkward = array({8}, {0, kNaN, -kInf, -0.0, 1, -kNaN, kInf, 0});
  return {
      {.name = "argsort",
       .op = [](const Tensors& x) { return argsort(x[0]); },
       .signatures = each({{2, 150}, {1}, {3, 0}, {0, 3}, {2, 3, 50}, {128}, {700}}),
       .dtypes = kAnything,
       .reference = [](const Arrays& x) { return picked_positions(x[0], false, 1000); },
       .examples = {{{awkward}, array({8}, {2, 0, 3, 7, 4, 6, 1, 5}, DType::i64)}}},
      {.name = "argsort/descending",
       .op = [](const Tensors& x) { return argsort(x[0], -1, true); },
       .signatures = each({{3, 130}, {5, 7}}),
       .dtypes = {DType::f32, DType::f64, DType::i32},
       .reference = [](const Arrays& x) { return picked_positions(x[0], true, 1000); },
       .examples = {{{awkward}, array({8}, {1, 5, 6, 4, 0, 3, 7, 2}, DType::i64)}}},
      {.name = "sort/middle_axis",
       .op = [](const Tensors& x) { return sort(flip(x[0], 1), 1).values; },
       .signatures = each({{3, 5, 4}, {1, 140, 2}}),
       .examples = {{{array({1, 3, 2}, {3, 4, 1, 6, 2, 5})},
                     array({1, 3, 2}, {1, 4, 2, 5, 3, 6})}}},
      {.name = "topk",
       .op = [](const Tensors& x) { return topk(x[0], 2, 0).values; },
       .signatures = each({{6, 3}, {2}}),
       .examples = {{{array({4}, {1, 7, kNaN, 3})}, array({2}, {kNaN, 7})}}},
      top_positions("topk/none", 0, true, {{3, 4}}, {DType::f32}),
      top_positions("topk/few", 2, true, {{3, 300}, {700, 16}}),
      top_positions("topk/many", 40, false, {{1, 650}, {2, 129}}),
      top_positions("topk/past_a_run", 200, true, {{1, 520}}, {DType::f32}),
  };
}

}  // namespace gradatim::ops

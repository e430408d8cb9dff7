// Views, joining and indexing.
#include <gradatim/sharding.h>

#include "ops/case.h"

namespace gradatim::ops {
namespace {

// An op on one tensor of rank 2 or more, and what it makes of [[0, 1, 2], [3, 4, 5]].
Case movement(std::string name, Tensor (*op)(const Tensor&), Array expected, bool large = false) {
  Case c{.name = std::move(name),
         .op = [op](const Tensors& x) { return op(x[0]); },
         .signatures = each({{19, 39}, {1, 3}, {0, 3}, {2, 6, 5}}),
         .dtypes = {DType::f32, DType::f64, DType::bf16, DType::boolean},
         .examples = {{{counting({2, 3})}, std::move(expected)}}};
  if (large) c.signatures.push_back(args({{331, 318}}));
  return c;
}

Shape with_leading_axis(Shape shape, std::int64_t extent) {
  shape.insert(shape.begin(), extent);
  return shape;
}

std::vector<int> rotation(int rank) {
  std::vector<int> order;
  for (int axis = 1; axis <= rank; ++axis) order.push_back(axis % rank);
  return order;
}

Array i64(Shape shape, const Reals& values) { return array(std::move(shape), values, DType::i64); }

}  // namespace

// clang-format off
std::vector<Case> movement_cases() {
  return {
      movement("reshape", [](const Tensor& x) { return reshape(x, {3, -1}); },
               array({3, 2}, {0, 1, 2, 3, 4, 5})),
      movement("reshape/of_a_transpose", [](const Tensor& x) { return reshape(transpose(x), {-1}); },
               array({6}, {0, 3, 1, 4, 2, 5})),
      movement("broadcast_to",
               [](const Tensor& x) { return broadcast_to(x, with_leading_axis(x.shape(), 2)); },
               array({2, 2, 3}, {0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 4, 5})),
      {.name = "permute",
       .op = [](const Tensors& x) { return permute(x[0], rotation(x[0].rank())); },
       .signatures = each({{3, 5, 19}, {2, 1, 3, 4}, {2, 0, 3}, {}, {47, 5, 449}}),
       .dtypes = kAnything,
       .examples = {{{counting({2, 1, 3})}, array({1, 3, 2}, {0, 3, 1, 4, 2, 5})}}},
      movement("transpose", [](const Tensor& x) { return transpose(x); },
               array({3, 2}, {0, 3, 1, 4, 2, 5}), true),
      movement("squeeze", [](const Tensor& x) { return squeeze(slice(x, 1, 1, 2), 1); },
               array({2}, {1, 4})),
      movement("unsqueeze", [](const Tensor& x) { return unsqueeze(x, -1); }, counting({2, 3, 1})),
      movement("flip", [](const Tensor& x) { return flip(x, 1); },
               array({2, 3}, {2, 1, 0, 5, 4, 3})),
      movement("slice", [](const Tensor& x) { return slice(x, 1, 1, 1000); },
               array({2, 2}, {1, 2, 4, 5})),
      movement("slice/stepped", [](const Tensor& x) { return slice(x, 1, -1000, 1000, 2); },
               array({2, 2}, {0, 2, 3, 5}), true),
      movement("slice/empty", [](const Tensor& x) { return slice(x, 1, 2, 1); }, array({2, 0}, {})),
      movement("select", [](const Tensor& x) { return select(x, 1, -1); }, array({2}, {2, 5})),
      movement("chunk", [](const Tensor& x) { return chunk(x, 3, 1)[1]; }, array({2, 1}, {1, 4})),
      movement("pad", [](const Tensor& x) { return pad(x, 1, 1, 2, 9); },
               array({2, 6}, {9, 0, 1, 2, 9, 9, 9, 3, 4, 5, 9, 9})),

      {.name = "concat",
       .op = [](const Tensors& x) { return concat(x, 1); },
       .signatures = {args({{3, 19}, {3, 1}, {3, 37}}), args({{2, 0}, {2, 3}}), args({{1, 1}}),
                      args({{2, 3, 17}, {2, 2, 17}}), args({{331, 117}, {331, 200}})},
       .dtypes = kAnything,
       .examples = {{{counting({2, 1}), counting({2, 2})}, array({2, 3}, {0, 0, 1, 1, 2, 3})}}},
      {.name = "stack",
       .op = [](const Tensors& x) { return stack(x, -1); },
       .signatures = {args({{19}, {19}, {19}}), args({{}, {}}), args({{0}, {0}})},
       .examples = {{{array({2}, {1, 2}), array({2}, {3, 4})}, array({2, 2}, {1, 3, 2, 4})}}},
      {.name = "gather/rows",
       .op = [](const Tensors& x) { return gather(x[0], 1, x[1]); },
       .signatures = {{{{3, 19}}, indices({3, 37}, 19)},
                      {{{3, 19}}, indices({1, 5}, 19, DType::i32)},
                      {{{1, 1}}, indices({4, 1}, 1)},
                      {{{3, 2}}, indices({3, 0}, 2)},
                      {{{331, 50}}, indices({331, 317}, 50)}},
       .dtypes = kAnything,
       .examples = {{{counting({2, 3}), i64({2, 2}, {2, 0, 1, 1})}, array({2, 2}, {2, 0, 4, 4})}}},
      {.name = "gather/columns",
       .op = [](const Tensors& x) { return gather(x[0], 0, x[1]); },
       .signatures = {{{{5, 37}}, indices({3, 37}, 5)}, {{{50, 317}}, indices({331, 317}, 50)}},
       .dtypes = {DType::f32},
       .examples = {{{counting({2, 3}), i64({1, 3}, {1, 0, 1})}, array({1, 3}, {3, 1, 5})}}},
      {.name = "scatter_add/rows",
       .op = [](const Tensors& x) { return scatter_add(x[0], 1, x[1], x[2]); },
       .signatures = {{{{3, 19}}, indices({3, 37}, 19), {{3, 37}}},
                      {{{3, 19}}, indices({1, 5}, 19, DType::i32), {{3, 5}}},
                      {{{3, 2}}, indices({3, 0}, 2), {{3, 0}}},
                      {{{1, 7}}, indices({1, 131'101}, 7), {{1, 131'101}}}},
       .dtypes = kNumbers,
       .examples = {{{counting({1, 3}), i64({1, 3}, {2, 0, 2}), array({1, 3}, {10, 20, 30})},
                     array({1, 3}, {20, 1, 42})}}},
      {.name = "scatter_add/columns",
       .op = [](const Tensors& x) { return scatter_add(x[0], 0, x[1], x[2]); },
       .signatures = {{{{5, 37}}, indices({9, 37}, 5), {{9, 37}}},
                      {{{50, 317}}, indices({331, 1}, 50), {{331, 317}}}},
       .dtypes = {DType::f32},
       .examples = {{{counting({2, 2}), i64({1, 2}, {1, 0}), array({1, 2}, {10, 20})},
                     array({2, 2}, {0, 21, 12, 3})}}},
      {.name = "take",
       .op = [](const Tensors& x) { return take(x[0], x[1]); },
       .signatures = {{{{5, 37}}, indices({2, 7}, 5)},
                      {{{5}}, indices({}, 5, DType::u8)},
                      {{{5, 3}}, indices({0}, 5)},
                      {{{50, 317}}, indices({331}, 50, DType::i32)}},
       .dtypes = kAnything,
       .examples = {{{counting({3, 2}), i64({1, 2}, {2, 0})}, array({1, 2, 2}, {4, 5, 0, 1})}}},
      {.name = "mark_sharding",
       .op = [](const Tensors& x) { return mark_sharding(x[0], {{"a", 2}, {"b", 3}}, {"a", "b"}); },
       .signatures = each({{18, 39}, {0, 3}, {2, 6, 5}}),
       .dtypes = kAnything,
       .examples = {{{counting({2, 3})}, counting({2, 3})}}},
      {.name = "take/inner",
       .op = [](const Tensors& x) { return take(x[0], x[1], 1); },
       .signatures = {{{{3, 5, 19}}, indices({2, 4}, 5)}, {{{3, 5}}, indices({37}, 5)}},
       .dtypes = {DType::f32},
       .examples = {{{counting({2, 3}), i64({2}, {2, 0})}, array({2, 2}, {2, 0, 5, 3})}}},
  };
}
// clang-format on

}  // namespace gradatim::ops

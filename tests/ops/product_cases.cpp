#include "ops/case.h"

namespace gradatim::ops {
namespace {

// NumPy's matmul, on operands that may each be stored transposed.
Reals multiply(Array a, Array b, bool transpose_a, bool transpose_b) {
  Shape& a_shape = a.type.shape;
  Shape& b_shape = b.type.shape;
  if (a_shape.size() == 1) a_shape.insert(a_shape.begin(), 1);
  if (b_shape.size() == 1) b_shape.push_back(1);
  const std::int64_t rows = a_shape.end()[transpose_a ? -1 : -2];
  const std::int64_t depth = a_shape.end()[transpose_a ? -2 : -1];
  const std::int64_t columns = b_shape.end()[transpose_b ? -2 : -1];
  const Shape batch =
      common_shape({a_shape.begin(), a_shape.end() - 2}, {b_shape.begin(), b_shape.end() - 2});
  const auto over_batch = [&](const Array& x) {
    Shape shape = batch;
    shape.insert(shape.end(), x.type.shape.end() - 2, x.type.shape.end());
    return broadcast_reals(x, shape);
  };
  const Reals as = over_batch(a);
  const Reals bs = over_batch(b);

  Reals result(numel(batch) * rows * columns);
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    const std::int64_t matrix = i / (rows * columns);
    const std::int64_t m = i / columns % rows;
    const std::int64_t n = i % columns;
    for (std::int64_t k = 0; k < depth; ++k) {
      result[i] +=
          as[(matrix * rows * depth) + (transpose_a ? (k * rows) + m : (m * depth) + k)] *
          bs[(matrix * depth * columns) + (transpose_b ? (n * depth) + k : (k * columns) + n)];
    }
  }
  return result;
}

// The shapes are given as they are multiplied.
Case product(std::string name, std::vector<Signature> signatures, DTypes dtypes = {DType::f32},
             bool transpose_a = false, bool transpose_b = false) {
  for (Signature& s : signatures) {
    if (transpose_a) std::swap(s[0].shape.end()[-1], s[0].shape.end()[-2]);
    if (transpose_b) std::swap(s[1].shape.end()[-1], s[1].shape.end()[-2]);
  }
  return {
      .name = std::move(name),
      .op =
          [=](const Tensors& x) {
            return matmul(transpose_a ? transpose(x[0]) : x[0],
                          transpose_b ? transpose(x[1]) : x[1]);
          },
      .signatures = std::move(signatures),
      .dtypes = std::move(dtypes),
      .reference = [=](const Arrays& x) { return multiply(x[0], x[1], transpose_a, transpose_b); }};
}

Case transposed(std::string name, bool transpose_a, bool transpose_b) {
  return product(
      std::move(name),
      {args({{5, 19}, {19, 37}}), args({{2, 3, 4}, {2, 4, 5}}), args({{131, 129}, {129, 137}})},
      {DType::f32, DType::f64}, transpose_a, transpose_b);
}

Reals affine(const Arrays& x) {
  Reals result = multiply(x[0], x[1], false, true);
  if (x.size() < 3) return result;
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    result[i] += x[2].real(i % x[2].type.numel());
  }
  return result;
}

}  // namespace

// Extents above 128 are for oneDNN.
std::vector<Case> product_cases() {
  return {
      product("matmul",
              {args({{5, 19}, {19, 37}}), args({{1, 1}, {1, 1}}), args({{3, 0}, {0, 2}}),
               args({{0, 3}, {3, 2}}), args({{3, 1}, {1, 17}}), args({{131, 129}, {129, 137}})},
              kNumbers),
      transposed("matmul/left_transposed", true, false),
      transposed("matmul/right_transposed", false, true),
      transposed("matmul/both_transposed", true, true),
      product("matmul/vectors",
              {args({{37}, {37}}), args({{19}, {19, 37}}), args({{2, 5, 19}, {19}}),
               args({{331, 317}, {317}}), args({{331}, {331, 317}})}),
      product("matmul/batched", {args({{2, 3, 4, 5}, {2, 3, 5, 17}}), args({{0, 2, 3}, {0, 3, 2}}),
                                 args({{2, 129, 130}, {2, 130, 131}})}),
      product("matmul/broadcast",
              {args({{2, 1, 4, 5}, {3, 5, 17}}), args({{2, 129, 130}, {130, 131}}),
               args({{129, 130}, {2, 130, 131}}), args({{2, 1, 40, 66}, {1, 3, 66, 50}})}),
      product("matmul/large_f64", {args({{131, 129}, {129, 137}})}, {DType::f64}),
      {.name = "matmul/strided",
       .op =
           [](const Tensors& x) {
             return matmul(slice(x[0], 1, 1, x[0].size(1), 2), flip(slice(x[1], 1, 1, -1), 0));
           },
       .signatures = {args({{5, 38}, {19, 9}}), args({{130, 258}, {129, 133}})},
       .dtypes = {DType::f32},
       .examples = {{{counting({1, 4}), counting({2, 3})}, array({1, 1}, {(1 * 4) + (3 * 1)})}}},
      {.name = "linear",
       .op = [](const Tensors& x) { return linear(x[0], x[1], x.size() > 2 ? x[2] : Tensor()); },
       .signatures = {args({{2, 3, 19}, {37, 19}, {37}}), args({{19}, {5, 19}}),
                      args({{0, 3}, {2, 3}, {2}}), args({{2, 67, 129}, {137, 129}, {137}})},
       .reference = affine},
  };
}

}  // namespace gradatim::ops

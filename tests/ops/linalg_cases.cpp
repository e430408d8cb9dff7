// The forms that do not `check`, since a recorded trial holds no effects. tests/linalg has the
// rest.
#include <cmath>

#include "ops/case.h"
#include "tensor/factorizations.h"
#include "tensor/matrices.h"

namespace gradatim::ops {
namespace {

using linalg::Factored;

// A matrix's arguments are small, so that adding this makes it well conditioned.
constexpr double kShift = 4;

Arg square_arg(Shape batch, std::int64_t n) {
  batch.insert(batch.end(), {n, n});
  return {batch, -1 / std::sqrt(n), 1 / std::sqrt(n)};
}

Tensor dominant(const Tensor& x) { return x + kShift * linalg::identity_like(x); }
// Every step of its LU factorization has to swap rows.
Tensor rotated(const Tensor& x) {
  return concat({slice(dominant(x), -2, 1, x.size(-2)), slice(dominant(x), -2, 0, 1)}, -2);
}
Tensor positive_definite(const Tensor& x) { return dominant((x + transpose(x)) / 2); }

Case matrix_case(std::string name, std::function<Tensor(const Tensors&)> op,
                 std::vector<Signature> signatures, Example example) {
  return {.name = std::move(name),
          .op = std::move(op),
          .signatures = std::move(signatures),
          .dtypes = {DType::f64},
          .examples = {std::move(example)},
          .special_values = false};
}

Array doubles(Shape shape, const Reals& values) {
  return array(std::move(shape), values, DType::f64);
}

}  // namespace

std::vector<Case> linalg_cases() {
  // Once shifted, [[6, 1], [1, 2]]; once rotated too, [[1, 2], [6, 1]].
  const Array matrix = doubles({2, 2}, {2, 1, 1, -2});
  return {
      matrix_case("solve_triangular",
                  [](const Tensors& x) {
                    return linalg::substitute(dominant(x[0]), x[1], {.upper = true});
                  },
                  {{square_arg({2, 1}, 3), {{2, 3, 2}}}, {square_arg({}, 66), {{66, 1}}}},
                  {{matrix, doubles({2, 1}, {8, 4})}, doubles({2, 1}, {1, 2})}),
      matrix_case("cholesky",
                  [](const Tensors& x) { return linalg::factor_cholesky(positive_definite(x[0])); },
                  {{square_arg({2}, 3)}, {square_arg({}, 18)}},
                  {{doubles({2, 2}, {0, 2, 2, 6})}, doubles({2, 2}, {2, 0, 1, 3})}),
      matrix_case("cholesky_solve",
                  [](const Tensors& x) {
                    return linalg::solve_with_cholesky(linalg::triangle_of(dominant(x[0]), false),
                                                       x[1]);
                  },
                  {{square_arg({}, 3), {{2, 3, 2}}}},
                  {{matrix, doubles({2, 1}, {48, 16})}, doubles({2, 1}, {1, 2})}),
      matrix_case("lu", [](const Tensors& x) { return linalg::factor_lu(x[0]).packed; },
                  {args({{4, 2}}), args({{2, 3}})},
                  {{doubles({2, 2}, {1, 2, 4, 4})}, doubles({2, 2}, {4, 4, 0.25, 1})}),
      matrix_case("solve", [](const Tensors& x) { return Factored::of(rotated(x[0])).solve(x[1]); },
                  {{square_arg({2}, 3), {{3, 2}}}, {square_arg({}, 66), {{66, 1}}}},
                  {{matrix, doubles({2, 1}, {5, 8})}, doubles({2, 1}, {1, 2})}),
      matrix_case("inv", [](const Tensors& x) { return Factored::of(rotated(x[0])).inverse(); },
                  {{square_arg({2}, 3)}},
                  {{matrix}, doubles({2, 2}, {-1.0 / 11, 2.0 / 11, 6.0 / 11, -1.0 / 11})}),
      matrix_case("det", [](const Tensors& x) { return Factored::of(rotated(x[0])).determinant(); },
                  {{square_arg({2}, 3)}}, {{matrix}, doubles({}, {-11})}),
      matrix_case("slogdet",
                  [](const Tensors& x) {
                    const auto [sign, log_abs] = Factored::of(rotated(x[0])).log_determinant();
                    return sign * log_abs;
                  },
                  {{square_arg({2}, 3)}}, {{matrix}, doubles({}, {-std::log(11)})}),
  };
}

}  // namespace gradatim::ops

// The public functions. tests/ops has their gradients, and runs them on the GPU and in XLA.
#include <gradatim/linalg.h>
#include <gtest/gtest.h>

#include "support/tensors.h"

namespace gradatim {
namespace {

Tensor matrix_of(const Values& elements) { return tensor(elements, {2, 2}); }

TEST(Linalg, SolvesForAVectorAndForBatches) {
  const Tensor a = matrix_of({0, 2, 4, 1});
  EXPECT_THAT(values(linalg::solve(a, tensor(Values{4, 6}, {2}))), near({1, 2}));
  const Tensor x = linalg::solve(a, tensor(Values{4, 6, 2, 1}, {2, 2, 1}));
  EXPECT_EQ(x.shape(), (Shape{2, 2, 1}));
  EXPECT_THAT(values(x), near({1, 2, 0, 1}));
  EXPECT_THAT(values(linalg::inv(a)), near({-0.125, 0.25, 0.5, 0}));
}

TEST(Linalg, ReadsOneTriangle) {
  const Tensor b = tensor(Values{8, 22}, {2});
  const Tensor factor = linalg::cholesky(matrix_of({4, kNaN, 2, 10}));
  EXPECT_THAT(values(factor), near({2, 0, 1, 3}));
  EXPECT_THAT(values(linalg::cholesky_solve(factor, b)), near({1, 2}));
  EXPECT_THAT(values(linalg::solve_triangular(matrix_of({kNaN, 2, kNaN, kNaN}), b,
                                              {.upper = true, .unit_diagonal = true})),
              near({-36, 22}));
}

TEST(Linalg, DeterminantsTakeSingularMatrices) {
  const Tensor a = stack({matrix_of({1, 2, 2, 4}), matrix_of({0, 2, 4, 1})}, 0);
  EXPECT_THAT(values(linalg::det(a)), near({0, -8}));
  EXPECT_THAT(values(linalg::slogdet(a).sign), near({0, -1}));
  EXPECT_THAT(values(linalg::logdet(a)), near({-kInfinity, kNaN}));
}

TEST(Linalg, NamesWhatIsWrong) {
  const Tensor a = matrix_of({1, 2, 2, 4});
  EXPECT_THAT([&] { linalg::inv(a); }, fails_with("inv got a singular matrix"));
  EXPECT_THAT([&] { linalg::cholesky(a); }, fails_with("not positive definite"));
  EXPECT_THAT([&] { linalg::det(ones({2, 3})); }, fails_with("[..., n, n]"));
  EXPECT_THAT([&] { linalg::solve(a, ones({3})); }, fails_with("right-hand side is f32[3]"));
  EXPECT_THAT([&] { linalg::solve_triangular(ones({2, 2, 2}), ones({3, 2, 2})); },
              fails_with("do not broadcast"));
}

}  // namespace
}  // namespace gradatim

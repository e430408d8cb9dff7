// The public functions of linear algebra. They are in this layer because some of them `check`.
#include <gradatim/compiler.h>
#include <gradatim/linalg.h>
#include <gradatim/ops.h>

#include <limits>

#include "tensor/factorizations.h"
#include "tensor/matrices.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim::linalg {
namespace {

using namespace detail;

// In the dtype that it is computed in.
Tensor square_matrices(const Tensor& a) {
  if (a.rank() < 2 || a.size(kRows) != a.size(kColumns))
    reject("the matrix is {}, but must be shaped [..., n, n]", describe(a));
  return widened_floating(a);
}

// Gives `solver` the matrix and the right-hand side as matrices of one dtype.
Tensor solve_by(const Tensor& a, const Tensor& b, const auto& solver) {
  const Tensor matrix = square_matrices(a);
  if (b.rank() == 0 || b.size(b.rank() == 1 ? 0 : kRows) != a.size(kRows)) {
    reject("the right-hand side is {}, but for the matrix {} must be shaped [{}] or [..., {}, k]",
           describe(b), describe(a), a.size(kRows), a.size(kRows));
  }
  const DType dtype = promote(a.dtype(), b.dtype());
  const Tensor columns = converted(b.rank() == 1 ? unsqueeze(b, 1) : b, compute_dtype(dtype));
  const Tensor x = solver(converted(matrix, compute_dtype(dtype)), columns);
  return converted(b.rank() == 1 ? squeeze(x, kColumns) : x, dtype);
}

Factored invertible(const Tensor& a) {
  Factored factored = Factored::of(a);
  check(diagonal_of(factored.lu.packed) != 0,
        std::string(context().op) + " got a singular matrix; add a little to its diagonal");
  return factored;
}

}  // namespace

Tensor solve_triangular(const Input& a, const Tensor& b, const TriangularOptions& options) {
  const Call call("solve_triangular", a.site);
  return solve_by(a, b, [&](const Tensor& matrix, const Tensor& columns) {
    return substitute(matrix, columns, options);
  });
}

Tensor cholesky(const Input& a) {
  const Call call("cholesky", a.site);
  const Tensor factor = factor_cholesky(square_matrices(a));
  check(diagonal_of(factor) > 0,
        "cholesky got a matrix that is not positive definite; add a little to its diagonal");
  return converted(factor, a.dtype());
}

Tensor cholesky_solve(const Input& factor, const Tensor& b) {
  const Call call("cholesky_solve", factor.site);
  return solve_by(factor, b, solve_with_cholesky);
}

Tensor solve(const Input& a, const Tensor& b) {
  const Call call("solve", a.site);
  return solve_by(a, b, [](const Tensor& matrix, const Tensor& columns) {
    return invertible(matrix).solve(columns);
  });
}

Tensor inv(const Input& a) {
  const Call call("inv", a.site);
  return converted(invertible(square_matrices(a)).inverse(), a.dtype());
}

Tensor det(const Input& a) {
  const Call call("det", a.site);
  return converted(Factored::of(square_matrices(a)).determinant(), a.dtype());
}

SignedLog slogdet(const Input& a) {
  const Call call("slogdet", a.site);
  const auto [sign, log_abs] = Factored::of(square_matrices(a)).log_determinant();
  return {converted(sign, a.dtype()), converted(log_abs, a.dtype())};
}

Tensor logdet(const Input& a) {
  const Call call("logdet", a.site);
  const auto [sign, log_abs] = slogdet(a);
  return where(sign < 0, std::numeric_limits<double>::quiet_NaN(), log_abs);
}

}  // namespace gradatim::linalg

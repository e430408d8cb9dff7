// The composites of linear algebra. None of them fails on a singular or indefinite matrix. Each has
// the attribute `full_precision`, and a gradient in closed form in autodiff/linalg_vjp.cpp.
//
// Operands are all f32 or all f64. The leading axes of a matrix and a right-hand side broadcast.
#pragma once

#include "tensor/elimination.h"

namespace gradatim::linalg {

// A matrix product that is not rounded to bf16.
Tensor multiply(const Tensor& a, const Tensor& b);

Tensor substitute(const Tensor& a, const Tensor& b, const TriangularOptions& options);

// From the first row at which `a` is not positive definite, the diagonal is NaN.
Tensor factor_cholesky(const Tensor& a);
Tensor solve_with_cholesky(const Tensor& factor, const Tensor& b);

Lu factor_lu(const Tensor& a);
// The `places` of an Lu with these pivots.
Tensor places_from_pivots(const Tensor& pivots, std::int64_t rows);
// The x with a x = b, or with aᵀ x = b, from the factors of `a`. The gradient goes to those.
Tensor substitute_lu(const Tensor& packed, const Tensor& places, const Tensor& b, bool transposed);

// A square matrix with its LU factors. What is computed from them sends its gradient straight to
// the matrix, and uses them again to do so.
struct Factored {
  static Factored of(const Tensor& a);
  // From a composite's first operands.
  static Factored from(const std::vector<Tensor>& operands);
  static constexpr std::size_t kOperands = 4;

  Tensor solve(const Tensor& b, bool transposed = false) const;
  Tensor inverse() const;
  Tensor determinant() const;
  SignedLog log_determinant() const;

  Tensor matrix;
  Lu lu;
};

}  // namespace gradatim::linalg

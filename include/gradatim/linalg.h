// Dense linear algebra. Matrices are the last two axes, and leading axes broadcast. A right-hand
// side is [..., n, columns], or one vector [n]. All compute in f32 or f64, even under bf16
// precision.
#pragma once

#include <gradatim/linalg_types.h>

namespace gradatim::linalg {

// The x with a x = b. It reads one triangle of `a`, and the other gets a gradient of zero.
Tensor solve_triangular(const Input& a, const Tensor& b, const TriangularOptions& options = {});

// The lower triangular l with l lᵀ = a. It reads the lower triangle of `a`, whose gradient is
// symmetric. A `check` fails unless `a` is positive definite.
Tensor cholesky(const Input& a);
// The x with l lᵀ x = b, for the lower triangular `factor` l.
Tensor cholesky_solve(const Input& factor, const Tensor& b);

// The x with a x = b, by LU factorization with partial pivoting. For this and the inverse, a
// `check` fails if a pivot is exactly zero.
Tensor solve(const Input& a, const Tensor& b);
Tensor inv(const Input& a);

// At a singular matrix larger than 1 x 1 the gradient is zero, as in PyTorch.
Tensor det(const Input& a);

// 0 and -inf for a singular matrix.
SignedLog slogdet(const Input& a);
// NaN if the determinant is negative.
Tensor logdet(const Input& a);

}  // namespace gradatim::linalg

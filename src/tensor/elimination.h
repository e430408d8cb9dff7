// Gaussian elimination in plain ops: the bodies of the composites in factorizations.h.
//
// A matrix is halved until a panel of a few rows or columns is left, so that most of the work is in
// products. Within a panel each step eliminates one column, with a few pointwise ops on tensors of
// fixed shapes, and so all the steps share their kernels. They are unrolled for a small matrix, and
// a scan for a large one. No gradient is taken through them.
#pragma once

#include <gradatim/linalg_types.h>

namespace gradatim::linalg {

// An LU factorization with partial pivoting of [..., rows, columns].
struct Lu {
  // U, and below its diagonal L, whose own diagonal is ones.
  Tensor packed;
  // i64[..., min(rows, columns)]: step k swapped the rows k and pivots[k].
  Tensor pivots;
  // i64[..., rows]: where all the swaps have taken each row.
  Tensor places;
};

namespace elimination {

// Operands have the same leading axes.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const TriangularOptions& options);
Tensor cholesky(const Tensor& a);
Lu lu(const Tensor& a);

// The `places` of an Lu with these pivots.
Tensor places_after(const Tensor& pivots, std::int64_t rows);
// The product over the last axis, which is dropped.
Tensor product_of(const Tensor& x);

}  // namespace elimination
}  // namespace gradatim::linalg

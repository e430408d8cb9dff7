// Norms of vectors, and distances between them. At a norm or a distance of 0 the gradient is 0.
#pragma once

#include <gradatim/ops.h>

namespace gradatim {

// sum(|x|^p)^(1/p). A `p` of 0 counts the elements that are not 0, and an infinite one gives the
// largest or the smallest |x|.
Tensor vector_norm(const Input& x, double p = 2, const Axes& axes = {}, bool keep_dims = false);
// PyTorch's short name for it.
inline Tensor norm(const Input& x, double p = 2, const Axes& axes = {}, bool keep_dims = false) {
  return vector_norm(x, p, axes, keep_dims);
}

// [..., n, m]: the p-norm of the difference between each row of a[..., n, width] and each of
// b[..., m, width]. Leading axes broadcast, and `p` is not negative. With an infinite `p`, each of
// several largest differences gets the whole gradient, as in PyTorch.
Tensor cdist(const Input& a, const Tensor& b, double p = 2);

// cdist for a `p` of 2, through a matrix product. That is faster for many rows, but it cancels: in
// f32 a distance below a thousandth of the rows' norms is mostly rounding error.
Tensor cdist_by_product(const Input& a, const Tensor& b);

}  // namespace gradatim

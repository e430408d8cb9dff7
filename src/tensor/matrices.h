// Parts of matrices, which are a tensor's last two axes.
#pragma once

#include <gradatim/tensor.h>

namespace gradatim::linalg {

inline constexpr int kRows = -2;
inline constexpr int kColumns = -1;

// From `start` up to `stop`.
Tensor rows_of(const Tensor& x, std::int64_t start, std::int64_t stop);
Tensor columns_of(const Tensor& x, std::int64_t start, std::int64_t stop);

// Each element's row or column, as [rows, 1] or [1, columns].
Tensor row_numbers(const Tensor& x);
Tensor column_numbers(const Tensor& x);

// [..., min(rows, columns)].
Tensor diagonal_of(const Tensor& x);
// `x` with zeros outside one triangle, and with `strict` on the diagonal too.
Tensor triangle_of(const Tensor& x, bool upper, bool strict = false);
// Ones on the diagonal, in the type of `x`.
Tensor identity_like(const Tensor& x);

// Moves each row i of `x` to the row places[..., i], or with `back` from that row to row i.
// The places are a permutation, with the leading axes of `x`.
Tensor move_rows(const Tensor& x, const Tensor& places, bool back = false);

}  // namespace gradatim::linalg

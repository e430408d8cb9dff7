#include "tensor/matrices.h"

#include <gradatim/ops.h>

#include "tensor/primitives.h"

namespace gradatim::linalg {

using namespace detail;

Tensor rows_of(const Tensor& x, std::int64_t start, std::int64_t stop) {
  return strided(x, x.rank() + kRows, start, stop - start);
}

Tensor columns_of(const Tensor& x, std::int64_t start, std::int64_t stop) {
  return strided(x, x.rank() + kColumns, start, stop - start);
}

Tensor row_numbers(const Tensor& x) { return iota({x.size(kRows), 1}, 0); }
Tensor column_numbers(const Tensor& x) { return iota({1, x.size(kColumns)}, 1); }

Tensor diagonal_of(const Tensor& x) {
  const std::int64_t rows = x.size(kRows);
  const std::int64_t columns = x.size(kColumns);
  const Tensor flat = reshaped(x, joined(leading(x.shape(), 2), {rows * columns}));
  return strided(flat, flat.rank() - 1, 0, std::min(rows, columns), columns + 1);
}

Tensor triangle_of(const Tensor& x, bool upper, bool strict) {
  const Tensor less = upper ? row_numbers(x) : column_numbers(x);
  const Tensor greater = upper ? column_numbers(x) : row_numbers(x);
  return where(strict ? less < greater : less <= greater, x, 0);
}

Tensor identity_like(const Tensor& x) {
  return expanded(converted(row_numbers(x) == column_numbers(x), x.dtype()), x.shape());
}

Tensor move_rows(const Tensor& x, const Tensor& places, bool back) {
  // Up to here every row is compared with every place. Unlike indexing, that is a plain kernel,
  // which can be part of a scan's native loop.
  constexpr std::int64_t kFewRows = 32;
  const std::int64_t rows = x.size(kRows);
  if (rows <= kFewRows) {
    // As [..., to, from, columns].
    const Tensor to = iota({rows, 1, 1}, 0);
    const Tensor column = unsqueeze(places, -1);
    const Tensor moves =
        back ? unsqueeze(column, -1) == row_numbers(x) : unsqueeze(column, -3) == to;
    return sum(where(moves, unsqueeze(x, -3), 0), -2);
  }
  const Tensor sources =
      back ? places
           : scatter_add(zeros_like(places), -1, places, iota(places.shape(), x.rank() - 2));
  return gather(x, kRows, unsqueeze(sources, -1));
}

}  // namespace gradatim::linalg

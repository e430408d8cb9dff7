#pragma once

#include <cstddef>
#include <cstdint>

namespace gradatim::cpu {

// A matrix in memory. Strides are in bytes.
struct Matrix {
  std::byte* data;
  std::int64_t row_stride;
  std::int64_t column_stride;

  // The part that starts at an element.
  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

struct ProductExtents {
  std::int64_t rows, columns, depth;
};

// c[rows, columns] = a[rows, depth] b[depth, columns], or c += that. The rows of c are dense.
struct Product {
  Matrix a;
  Matrix b;
  Matrix c;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool accumulate = false;
  // If not 0, b is packed: it is the first of panels that lie so far apart.
  std::int64_t panel_bytes = 0;
};

// In these, the rows of `to` are dense.
void copy(const Matrix& from, const Matrix& to, std::int64_t rows, std::int64_t columns);
void fill_with_zeros(const Matrix& to, std::int64_t rows, std::int64_t columns);
// Of f32 or f64, and with dense rows in `from` too.
void add(const Matrix& from, const Matrix& to, std::int64_t rows, std::int64_t columns);

}  // namespace gradatim::cpu

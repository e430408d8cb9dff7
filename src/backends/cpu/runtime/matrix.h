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

// c[rows, columns] = a[rows, depth] b[depth, columns], or c += that.
struct Product {
  Matrix a;
  Matrix b;
  Matrix c;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  bool accumulate = false;
};

// Copies into `to`, whose rows are dense. Elements have 1, 4 or 8 bytes.
void pack(const Matrix& from, const Matrix& to, std::int64_t rows, std::int64_t columns);

}  // namespace gradatim::cpu

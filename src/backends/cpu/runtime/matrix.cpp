#include "backends/cpu/runtime/matrix.h"

#include <cstring>

namespace gradatim::cpu {
namespace {

template <std::size_t Size>
void copy_elements(Matrix from, Matrix to, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column)
      std::memcpy(to.from(row, column).data, from.from(row, column).data, Size);
  }
}

template <class T>
void add_rows(Matrix from, Matrix to, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* terms = reinterpret_cast<const T*>(from.from(row, 0).data);
    auto* totals = reinterpret_cast<T*>(to.from(row, 0).data);
#pragma omp simd
    for (std::int64_t i = 0; i < columns; ++i) totals[i] += terms[i];
  }
}

}  // namespace

void copy(const Matrix& from, const Matrix& to, std::int64_t rows, std::int64_t columns) {
  const std::int64_t size = to.column_stride;
  if (from.column_stride == size) {
    for (std::int64_t row = 0; row < rows; ++row)
      std::memcpy(to.from(row, 0).data, from.from(row, 0).data, columns * size);
    return;
  }
  switch (size) {
    case 1: copy_elements<1>(from, to, rows, columns); break;
    case 2: copy_elements<2>(from, to, rows, columns); break;
    case 4: copy_elements<4>(from, to, rows, columns); break;
    default: copy_elements<8>(from, to, rows, columns); break;
  }
}

void fill_with_zeros(const Matrix& to, std::int64_t rows, std::int64_t columns) {
  for (std::int64_t row = 0; row < rows; ++row)
    std::memset(to.from(row, 0).data, 0, columns * to.column_stride);
}

void add(const Matrix& from, const Matrix& to, std::int64_t rows, std::int64_t columns) {
  (to.column_stride == sizeof(float) ? add_rows<float> : add_rows<double>)(from, to, rows, columns);
}

}  // namespace gradatim::cpu

#include "runtime/matrix.h"

#include <algorithm>
#include <cstring>

namespace gradatim::runtime {
namespace {

template <std::size_t Size>
void pack_elements(Matrix from, Matrix to, std::int64_t rows, std::int64_t columns) {
  // Usually a transposition: a block of columns keeps the lines that it reads in the cache.
  constexpr std::int64_t kBlock = 16;
  for (std::int64_t first = 0; first < columns; first += kBlock) {
    const std::int64_t count = std::min(kBlock, columns - first);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::byte* source = from.from(row, first).data;
      std::byte* target = to.from(row, first).data;
#pragma GCC unroll 4
      for (std::int64_t i = 0; i < count; ++i) {
        std::memcpy(target + i * Size, source + i * from.column_stride, Size);
      }
    }
  }
}

}  // namespace

void pack(const Matrix& from, const Matrix& to, std::int64_t rows, std::int64_t columns) {
  switch (to.column_stride) {
    case 1: pack_elements<1>(from, to, rows, columns); break;
    case 4: pack_elements<4>(from, to, rows, columns); break;
    default: pack_elements<8>(from, to, rows, columns); break;
  }
}

}  // namespace gradatim::runtime

#include "backends/cpu/runtime/matrix.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace gradatim::cpu {
namespace {

// The vector that every processor has.
using Quad = std::uint32_t __attribute__((vector_size(16)));
constexpr std::int64_t kQuad = 4;

void copy_rows(Matrix from, Matrix to, std::int64_t rows, std::int64_t row_bytes) {
  // Rows are often one cache line, for which a call costs more than the copy.
  constexpr std::int64_t kPiece = 64;
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* source = from.from(row, 0).data;
    std::byte* target = to.from(row, 0).data;
    if (row_bytes == kPiece) {
      std::memcpy(target, source, kPiece);
    } else {
      std::memcpy(target, source, row_bytes);
    }
  }
}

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

// Four by four elements of four bytes.
void transpose_square(const std::byte* source, std::int64_t source_stride, std::byte* target,
                      std::int64_t target_stride) {
  std::array<Quad, kQuad> in{};
#pragma GCC unroll 4
  for (int i = 0; i < kQuad; ++i) std::memcpy(&in[i], source + i * source_stride, sizeof(Quad));
  const Quad low01 = __builtin_shufflevector(in[0], in[1], 0, 4, 1, 5);
  const Quad high01 = __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7);
  const Quad low23 = __builtin_shufflevector(in[2], in[3], 0, 4, 1, 5);
  const Quad high23 = __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7);
  const std::array<Quad, kQuad> out = {__builtin_shufflevector(low01, low23, 0, 1, 4, 5),
                                       __builtin_shufflevector(low01, low23, 2, 3, 6, 7),
                                       __builtin_shufflevector(high01, high23, 0, 1, 4, 5),
                                       __builtin_shufflevector(high01, high23, 2, 3, 6, 7)};
#pragma GCC unroll 4
  for (int i = 0; i < kQuad; ++i) std::memcpy(target + i * target_stride, &out[i], sizeof(Quad));
}

// The columns of `from` are dense.
void transpose_words(Matrix from, Matrix to, std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kBlock = 8;
  const std::int64_t whole_rows = rows / kQuad * kQuad;
  const std::int64_t whole_columns = columns / kQuad * kQuad;
  for (std::int64_t first = 0; first < whole_columns; first += kBlock) {
    const std::int64_t end = std::min(first + kBlock, whole_columns);
    for (std::int64_t row = 0; row < whole_rows; row += kQuad) {
      for (std::int64_t column = first; column < end; column += kQuad) {
        transpose_square(from.from(row, column).data, from.column_stride, to.from(row, column).data,
                         to.row_stride);
      }
    }
  }
  pack_elements<4>(from.from(whole_rows, 0), to.from(whole_rows, 0), rows - whole_rows,
                   whole_columns);
  pack_elements<4>(from.from(0, whole_columns), to.from(0, whole_columns), rows,
                   columns - whole_columns);
}

}  // namespace

void pack(const Matrix& from, const Matrix& to, std::int64_t rows, std::int64_t columns) {
  const std::int64_t size = to.column_stride;
  if (from.column_stride == size) return copy_rows(from, to, rows, columns * size);
  if (size == 4 && from.row_stride == size) return transpose_words(from, to, rows, columns);
  switch (size) {
    case 1: pack_elements<1>(from, to, rows, columns); break;
    case 4: pack_elements<4>(from, to, rows, columns); break;
    default: pack_elements<8>(from, to, rows, columns); break;
  }
}

}  // namespace gradatim::cpu

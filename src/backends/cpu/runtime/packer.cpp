#include "backends/cpu/runtime/packer.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/shape.h"

namespace gradatim::cpu {
namespace {

constexpr std::int64_t kLine = 64;
// Of any target.
constexpr std::int64_t kMostLanes = 16;

std::int64_t bytes_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

}  // namespace

// One cache line more keeps neighbours out of each other's sets. oneDNN allows no such gap.
std::int64_t Panels::stride(std::int64_t depth) const {
  return has_pairs ? round_up(depth, Packer::kDepthGrain) / 2 * row_bytes
                   : round_up(round_up(depth, kMostLanes) * row_bytes, kLine) + kLine;
}

std::int64_t Panels::bytes(std::int64_t depth, std::int64_t columns) const {
  return ceil_div(columns, width) * stride(depth);
}

std::int64_t packed_rows(std::int64_t rows) { return round_up(rows, kMostLanes); }

// An odd number of cache lines, so that the rows use all the sets.
std::int64_t packed_row_bytes(std::int64_t depth, DType dtype) {
  return (ceil_div(depth * bytes_of(dtype), kLine) | 1) * kLine;
}

void Packer::pack(const Frame& frame, const Matrix& from, std::int64_t rows, std::int64_t columns,
                  std::byte* to, std::int64_t row_stride) const {
  const Matrix source = packing.transposes ? from.transposed() : from;
  const auto [lines, length] =
      packing.transposes ? std::pair(columns, rows) : std::pair(rows, columns);
  const std::int64_t size = bytes_of(packing.from);
  const Matrix words{to, row_stride,
                     bytes_of(packing.to) * packing.word_lines() * packing.word_length()};
  const Matrix target = packing.transposes ? words.transposed() : words;
  auto* const run = frame.kernel<PackKernel>(kernel);

  // What the kernel cannot take goes through a block that is padded with zeros.
  const auto pack_edge = [&](Range of_lines, Range along) {
    if (of_lines.size() == 0 || along.size() == 0) return;
    if (packing.from == packing.to && !packing.rounds && packing.pairs == Packing::Pairs::none) {
      const auto [down, across] =
          packing.transposes ? std::pair(along, of_lines) : std::pair(of_lines, along);
      copy(from.from(down.begin, across.begin), words.from(down.begin, across.begin), down.size(),
           across.size());
      return;
    }
    alignas(kLine) std::array<std::byte, 2 * kMostLanes * kMostLanes * sizeof(double)> room;
    const Matrix block{room.data(), packing.block_length() * size, size};
    const std::int64_t most_lines = kMostLanes * packing.word_lines();
    for (std::int64_t line = of_lines.begin; line < of_lines.end; line += most_lines) {
      const std::int64_t count = std::min(most_lines, of_lines.end - line);
      const std::int64_t padded = round_up(count, packing.block_lines());
      for (std::int64_t at = along.begin; at < along.end; at += packing.block_length()) {
        std::memset(block.data, 0, padded * block.row_stride);
        copy(source.from(line, at), block, count,
             std::min<std::int64_t>(packing.block_length(), along.end - at));
        run(padded, packing.block_length(), block.data, block.row_stride,
            target.from(line / packing.word_lines(), at / packing.word_length()).data, row_stride);
      }
    }
  };

  const std::int64_t whole_lines =
      source.column_stride == size ? lines - lines % packing.block_lines() : 0;
  const std::int64_t whole_length = length - length % packing.block_length();
  run(whole_lines, whole_length, source.data, source.row_stride, to, row_stride);
  pack_edge({0, whole_lines}, {whole_length, length});
  pack_edge({whole_lines, lines}, {0, length});
}

Matrix Packer::packed_left(std::byte* at, std::int64_t depth) const {
  return {at, packed_row_bytes(depth, packing.to), bytes_of(packing.to)};
}

Matrix Packer::pack_left(const Frame& frame, const Matrix& a, std::int64_t rows, std::int64_t depth,
                         std::byte* to) const {
  const Matrix packed = packed_left(to, depth);
  pack(frame, a, rows, depth, to, packed.row_stride);
  return packed;
}

Matrix Packer::pack_right(const Frame& frame, const Panels& panels, const Matrix& b,
                          std::int64_t depth, std::int64_t columns, std::byte* to,
                          Range part) const {
  const std::int64_t stride = panels.stride(depth);
  const std::int64_t per_word = panels.has_pairs ? 2 : 1;
  // Rows of b are read a few at a time, each from end to end.
  const std::int64_t strip = packing.transposes ? part.size() : kDepthGrain / 2 * per_word;
  for (std::int64_t k = part.begin; k < part.end; k += strip) {
    const std::int64_t count = std::min(strip, part.end - k);
    std::byte* place = to + k / per_word * panels.row_bytes;
    for (std::int64_t column = 0; column < columns; column += panels.width, place += stride) {
      const std::int64_t width = std::min(panels.width, columns - column);
      if (panels.has_pairs && (width < panels.width || count % kDepthGrain != 0))
        std::memset(place, 0, panels.stride(count));
      pack(frame, b.from(k, column), count, width, place, panels.row_bytes);
    }
  }
  return {to, panels.row_bytes, bytes_of(packing.to)};
}

}  // namespace gradatim::cpu

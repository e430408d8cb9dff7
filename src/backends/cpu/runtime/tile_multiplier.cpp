#include "backends/cpu/runtime/tile_multiplier.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/runtime/kernel_task.h"
#include "base/shape.h"
#include "base/storage.h"

namespace gradatim::cpu {
namespace {

// A panel of b is read again for each tile of rows, from the nearest caches. A block of a is read
// again for each panel, from the second, and a block of b for each block of a, from the last.
// These were the quickest on Zen 3.
constexpr std::int64_t kPanelBytes = 36 << 10;
constexpr std::int64_t kBlockRows = 144;
constexpr std::int64_t kBlockColumns = 768;
// A multiple of every tile's height, and of a transposed square's.
constexpr std::int64_t kBlockRowGrain = 24;
constexpr std::int64_t kDepthGrain = 16;
// Operands of this size are in the second cache already, and need no blocks.
constexpr std::int64_t kSmallBytes = 128 << 10;
// A copy pays only if so many tiles read it.
constexpr std::int64_t kTilesToPay = 4;
// So many lines of an operand are read at a time.
constexpr std::int64_t kStripLines = 16;

// As few blocks as will do, of near-equal size.
std::int64_t block_extent(std::int64_t extent, std::int64_t most, std::int64_t grain) {
  return round_up(ceil_div(extent, ceil_div(extent, most)), grain);
}

// Panels narrower than a vector are no deeper for it, so that a copy of a stays small.
std::int64_t panel_depth(const Tiles& tiles) {
  constexpr std::int64_t kVectorBytes = 32;
  return kPanelBytes / std::max(tiles.width * tiles.element_bytes, kVectorBytes);
}

// Converts the rows of `from` into the dense rows of `to`.
void widen(const Frame& frame, KernelId kernel, const Matrix& from, const Matrix& to,
           std::int64_t rows, std::int64_t columns) {
  const std::array addresses{reinterpret_cast<std::intptr_t>(from.data),
                             reinterpret_cast<std::intptr_t>(to.data)};
  const std::array row_strides{from.row_stride, to.row_stride};
  const std::array column_strides{from.column_stride, to.column_stride};
  frame.kernel<LoopKernel>(kernel)(rows, columns, addresses.data(), row_strides.data(),
                                   column_strides.data());
}

// Some lines of an operand, in a type that the tiles take: themselves, or a copy at `strip`.
Matrix read_lines(const Frame& frame, const Reading& reading, const Matrix& lines,
                  std::int64_t count, std::int64_t length, std::byte* strip) {
  if (!reading.widen) return lines;
  constexpr std::int64_t kFloat = sizeof(float);
  const Matrix wide{strip, length * kFloat, kFloat};
  widen(frame, *reading.widen, lines, wide, count, length);
  return wide;
}

}  // namespace

void Tiles::multiply(const Frame& frame, const Product& product, std::int64_t panel_bytes) const {
  const auto& [a, b, c, rows, columns, depth, accumulate] = product;
  for (std::int64_t first = 0; first < columns; first += width) {
    const std::int64_t count = std::min(width, columns - first);
    const std::byte* panel =
        panel_bytes > 0 ? b.data + first / width * panel_bytes : b.from(0, first).data;
    frame.kernel<TileKernel>(count == width ? full : partial)(
        rows, count, depth, a.data, a.row_stride, a.column_stride, panel, b.row_stride,
        c.from(0, first).data, c.row_stride, accumulate ? 1 : 0);
  }
}

// The extents of a block, and where its copies lie in scratch memory.
struct TileMultiplier::Blocking {
  std::int64_t rows, columns, depth;
  bool packs_a, packs_b;
  // From one panel of b to the next, and from one row of a to the next.
  std::int64_t panel_bytes, row_bytes;
  std::int64_t a_offset, strip_offset, bytes;
};

TileMultiplier::Blocking TileMultiplier::blocking_for(const Product& product) const {
  const std::int64_t size = tiles_.element_bytes;
  const std::int64_t width = tiles_.width;
  const bool is_small =
      !a_.widen && (product.rows + product.columns) * product.depth * size <= kSmallBytes;
  Blocking of{
      .rows = is_small ? product.rows : block_extent(product.rows, kBlockRows, kBlockRowGrain),
      .columns = block_extent(product.columns, kBlockColumns, width),
      .depth = block_extent(product.depth, panel_depth(tiles_), kDepthGrain),
      .packs_a =
          a_.widen || (!a_.along_depth && !is_small && product.columns >= kTilesToPay * width),
      .packs_b = b_.widen || product.rows >= kBlockRowGrain ||
                 (product.b.column_stride != size && product.columns > 1)};
  // With one block of a, a panel is used up before the next is made.
  if (product.rows <= of.rows && !of.packs_a && (is_small || b_.along_depth)) of.columns = width;
  // One line more keeps neighbours out of each other's sets in the cache.
  constexpr auto kLine = static_cast<std::int64_t>(kAlignment);
  of.panel_bytes = of.depth * width * size + kLine;
  of.row_bytes = of.depth * size + kLine;
  of.a_offset = of.packs_b ? of.columns / width * of.panel_bytes : 0;
  of.strip_offset = of.a_offset + (of.packs_a ? of.rows * of.row_bytes : 0);
  const std::int64_t longest_line = std::max({of.rows, of.columns, of.depth});
  of.bytes = of.strip_offset + (a_.widen || b_.widen ? kStripLines * longest_line * size : 0);
  return of;
}

std::int64_t TileMultiplier::prepare(const Product& product) { return blocking_for(product).bytes; }

// A vast product of whole blocks has the largest blocks, and makes every copy that any does.
std::int64_t TileMultiplier::scratch_bound() const {
  constexpr std::int64_t kBlocks = 1024;
  return blocking_for({.rows = kBlocks * kBlockRows,
                       .columns = kBlocks * kBlockColumns,
                       .depth = kBlocks * panel_depth(tiles_)})
      .bytes;
}

// Into panels, each as wide as a tile.
void TileMultiplier::pack_b(const Frame& frame, const Blocking& blocking,
                            const Product& block) const {
  const std::int64_t width = tiles_.width;
  std::byte* strip = frame.scratch + blocking.strip_offset;
  const auto place = [&](std::int64_t k, std::int64_t column) {
    const Matrix panel{frame.scratch + column / width * blocking.panel_bytes,
                       width * tiles_.element_bytes, tiles_.element_bytes};
    return panel.from(k, column % width);
  };
  if (b_.along_depth) {
    const std::int64_t lines = std::gcd(width, kStripLines);
    for (std::int64_t column = 0; column < block.columns; column += lines) {
      const std::int64_t count = std::min(lines, block.columns - column);
      const Matrix read =
          read_lines(frame, b_, block.b.from(0, column).transposed(), count, block.depth, strip);
      pack(read.transposed(), place(0, column), block.depth, count);
    }
    return;
  }
  for (std::int64_t k = 0; k < block.depth; k += kStripLines / 2) {
    const std::int64_t count = std::min(kStripLines / 2, block.depth - k);
    const Matrix read = read_lines(frame, b_, block.b.from(k, 0), count, block.columns, strip);
    for (std::int64_t column = 0; column < block.columns; column += width)
      pack(read.from(0, column), place(k, column), count, std::min(width, block.columns - column));
  }
}

// Into dense rows.
Matrix TileMultiplier::pack_a(const Frame& frame, const Blocking& blocking,
                              const Product& block) const {
  const Matrix packed{frame.scratch + blocking.a_offset, blocking.row_bytes, tiles_.element_bytes};
  if (a_.widen && a_.along_depth) {
    widen(frame, *a_.widen, block.a, packed, block.rows, block.depth);
    return packed;
  }
  for (std::int64_t k = 0; k < block.depth; k += kStripLines) {
    const std::int64_t count = std::min(kStripLines, block.depth - k);
    const Matrix read = read_lines(frame, a_, block.a.from(0, k).transposed(), count, block.rows,
                                   frame.scratch + blocking.strip_offset);
    pack(read.transposed(), packed.from(0, k), block.rows, count);
  }
  return packed;
}

void TileMultiplier::multiply(const Frame& frame, const Product& product) const {
  const Blocking blocking = blocking_for(product);
  const std::int64_t width = tiles_.width;
  for (std::int64_t column = 0; column < product.columns; column += blocking.columns) {
    for (std::int64_t k = 0; k < product.depth; k += blocking.depth) {
      for (std::int64_t row = 0; row < product.rows; row += blocking.rows) {
        Product block{product.a.from(row, k),
                      product.b.from(k, column),
                      product.c.from(row, column),
                      std::min(blocking.rows, product.rows - row),
                      std::min(blocking.columns, product.columns - column),
                      std::min(blocking.depth, product.depth - k),
                      product.accumulate || k > 0};
        if (blocking.packs_b && row == 0) pack_b(frame, blocking, block);
        if (blocking.packs_a) block.a = pack_a(frame, blocking, block);
        if (blocking.packs_b)
          block.b = {frame.scratch, width * tiles_.element_bytes, tiles_.element_bytes};
        tiles_.multiply(frame, block, blocking.packs_b ? blocking.panel_bytes : 0);
      }
    }
  }
}

}  // namespace gradatim::cpu

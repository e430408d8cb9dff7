#include "runtime/tile_multiplier.h"

#include <algorithm>

namespace gradatim::runtime {
namespace {

// A panel of b this deep stays in the first-level cache while the rows of a pass by.
constexpr std::int64_t kPanelDepth = 96;

}  // namespace

void Tiles::multiply(const Frame& frame, const Product& product) const {
  const auto& [a, b, c, rows, columns, depth, accumulate] = product;
  for (std::int64_t first = 0; first < columns; first += width) {
    const std::int64_t count = std::min(width, columns - first);
    frame.kernel<TileKernel>(count == width ? full : partial)(
        rows, count, depth, a.data, a.row_stride, a.column_stride, b.from(0, first).data,
        b.row_stride, c.from(0, first).data, c.row_stride, accumulate ? 1 : 0);
  }
}

std::int64_t TileMultiplier::prepare(const Product& product) {
  return std::min(product.depth, kPanelDepth) * tiles_.width * tiles_.element_bytes;
}

void TileMultiplier::multiply(const Frame& frame, const Product& product) const {
  const Matrix packed{frame.scratch, tiles_.width * tiles_.element_bytes, tiles_.element_bytes};
  for (std::int64_t k = 0; k < product.depth; k += kPanelDepth) {
    for (std::int64_t column = 0; column < product.columns; column += tiles_.width) {
      Product panel{product.a.from(0, k),
                    product.b.from(k, column),
                    product.c.from(0, column),
                    product.rows,
                    std::min(tiles_.width, product.columns - column),
                    std::min(kPanelDepth, product.depth - k),
                    product.accumulate || k > 0};
      if (panel.b.column_stride != tiles_.element_bytes && panel.columns > 1) {
        pack(panel.b, packed, panel.depth, panel.columns);
        panel.b = packed;
      }
      tiles_.multiply(frame, panel);
    }
  }
}

}  // namespace gradatim::runtime

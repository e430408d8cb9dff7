#include "backends/cpu/runtime/product_grid.h"

#include <algorithm>
#include <limits>

#include "base/shape.h"

namespace gradatim::cpu {
namespace {

// This many multiply-adds take as long as copying one element.
constexpr double kProductsPerElement = 16;
constexpr std::int64_t kRowGrain = 16;
// A band's panels are dealt out in so many pieces each, so that the cells are about equal.
constexpr std::int64_t kPiecesOfPanel = 4;
// An element of b is packed, where one of a is often only read.
constexpr double kCostOfB = 1.5;
// One of a layer's results is written, and then read and added.
constexpr double kCostOfTerm = 4;
constexpr std::int64_t kThinnestLayer = 128;
// A layer's cell has at most so many results.
constexpr std::int64_t kLargestTerm = std::int64_t{1} << 19;

std::int64_t rows_of_piece(std::int64_t band_rows) {
  return round_up(ceil_div(band_rows, kPiecesOfPanel), kRowGrain);
}

// The time of the largest cell, in copies of an element.
double cost_of(const ProductExtents& extents, int down, int across, int layers) {
  const std::int64_t rows =
      std::min(extents.rows, round_up(ceil_div(extents.rows, down), kRowGrain));
  const std::int64_t piece = std::min(rows, rows_of_piece(rows));
  const std::int64_t width = std::min(extents.columns, ProductGrid::kColumnGrain);
  const std::int64_t pieces =
      ceil_div(ceil_div(extents.columns, width) * ceil_div(rows, piece), across);
  const std::int64_t results = pieces * piece * width;
  if (layers > 1 && (results > kLargestTerm || extents.depth < layers * kThinnestLayer))
    return std::numeric_limits<double>::infinity();
  const double per_step =
      static_cast<double>(results) / kProductsPerElement +
      static_cast<double>(std::min(rows, pieces * piece)) +
      kCostOfB * static_cast<double>(std::max(ceil_div(extents.columns, across), width));
  return per_step * static_cast<double>(ceil_div(extents.depth, layers)) +
         (layers > 1 ? kCostOfTerm * static_cast<double>(results) : 0);
}

}  // namespace

int count_product_parts(std::int64_t results, std::int64_t depth, int threads) {
  const double work =
      static_cast<double>(results) / kProductsPerElement * static_cast<double>(depth);
  return count_parts(static_cast<std::int64_t>(std::min<double>(work, kMaxElements)), results,
                     threads);
}

ProductGrid::ProductGrid(const ProductExtents& extents, int parts, std::int64_t longest_sum,
                         bool cuts_depth)
    : extents_(extents) {
  double least = std::numeric_limits<double>::infinity();
  for (int layers = 1; parts > 1 && layers <= (cuts_depth ? parts : 1); ++layers) {
    for (int down = 1; down * layers <= parts; ++down) {
      if (parts % (down * layers) != 0) continue;
      const int across = parts / (down * layers);
      if (const double cost = cost_of(extents, down, across, layers); cost < least) {
        least = cost;
        down_ = down;
        across_ = across;
        layers_ = layers;
      }
    }
  }
  const std::int64_t depth = std::max<std::int64_t>(extents.depth, 1);
  const std::int64_t blocks = ceil_div(ceil_div(depth, layers_), longest_sum);
  depth_block_ = round_up(ceil_div(depth, blocks * layers_), Packer::kDepthGrain);
  layer_depth_ = blocks * depth_block_;
  layers_ = static_cast<int>(ceil_div(depth, layer_depth_));
}

Range ProductGrid::depth_of(int layer) const {
  return {layer * layer_depth_, std::min(extents_.depth, (layer + 1) * layer_depth_)};
}

std::vector<std::vector<ProductBlock>> ProductGrid::cells() const {
  std::vector<std::vector<ProductBlock>> cells;
  const std::int64_t panels = ceil_div(extents_.columns, kColumnGrain);
  for (int band = 0; band < down_; ++band) {
    const Range rows = share(extents_.rows, down_, band, kRowGrain);
    if (rows.size() == 0) continue;
    const std::int64_t piece = rows_of_piece(rows.size());
    const std::int64_t per_panel = ceil_div(rows.size(), piece);
    for (int cell = 0; cell < across_; ++cell) {
      // Pieces are numbered down each panel in turn.
      const Range pieces = share(panels * per_panel, across_, cell);
      if (pieces.size() == 0) continue;
      std::vector<ProductBlock>& blocks = cells.emplace_back();
      for (std::int64_t next = pieces.begin; next < pieces.end;) {
        const std::int64_t panel = next / per_panel;
        const std::int64_t first = next % per_panel;
        const std::int64_t count = std::min(per_panel - first, pieces.end - next);
        const std::int64_t width = count == per_panel ? (pieces.end - next) / per_panel : 1;
        blocks.push_back(
            {{rows.begin + first * piece, std::min(rows.end, rows.begin + (first + count) * piece)},
             {panel * kColumnGrain, std::min(extents_.columns, (panel + width) * kColumnGrain)}});
        next += count * width;
      }
    }
  }
  return cells;
}

}  // namespace gradatim::cpu

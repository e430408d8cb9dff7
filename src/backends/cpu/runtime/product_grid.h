// How threads share a matrix product. It depends on the extents alone, so a product that is
// computed again has the same bits.
#pragma once

#include "backends/cpu/runtime/multiplier.h"

namespace gradatim::cpu {

// How many parts are worth making of so many results, each a sum of `depth` products.
int count_product_parts(std::int64_t results, std::int64_t depth, int threads);

// The result is cut `down` into bands of rows, and each band `across`. Where the result is small
// beside the operands, the depth is cut too, into `layers` whose results are added afterwards.
class ProductGrid {
 public:
  // Of at most `parts` cells. No sum has a piece longer than `longest_sum`.
  ProductGrid(const ProductExtents& extents, int parts, std::int64_t longest_sum, bool cuts_depth);

  int down() const { return down_; }
  int across() const { return across_; }
  int layers() const { return layers_; }
  std::int64_t depth_block() const { return depth_block_; }

  // A cell has up to three blocks: it may begin and end in the middle of a panel's rows. No cell is
  // empty.
  std::vector<std::vector<ProductBlock>> cells() const;
  Range depth_of(int layer) const;

  // Blocks start at a multiple of this column.
  static constexpr std::int64_t kColumnGrain = 64;

 private:
  ProductExtents extents_;
  int down_ = 1;
  int across_ = 1;
  int layers_ = 1;
  std::int64_t depth_block_;
  std::int64_t layer_depth_;
};

}  // namespace gradatim::cpu

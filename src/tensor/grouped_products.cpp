// The bodies of the grouped products, which a GPU and StableHLO run. They pad each group to whole
// tiles of rows, and multiply all the tiles as one batch.
#include "tensor/grouped_products.h"

#include <gradatim/ops.h>

#include <algorithm>
#include <cmath>

#include "base/shape.h"
#include "tensor/composite.h"
#include "tensor/primitives.h"
#include "tensor/promotion.h"

namespace gradatim::detail {
namespace {

// Padding wastes up to a tile for each group, and each tile moves a whole matrix. This height
// balances the two, and never more than doubles the rows.
std::int64_t tile_height(std::int64_t rows, std::int64_t groups) {
  // A GPU multiplies about so many rows by a matrix in the time that it takes to copy it.
  constexpr double kRowsPerCopy = 256;
  constexpr std::int64_t kGrain = 8;
  const std::int64_t mean = ceil_div(rows, groups);
  const std::int64_t height = std::min<std::int64_t>(
      mean, std::llround(std::sqrt(kRowsPerCopy * static_cast<double>(mean))));
  return height < kGrain ? height : height / kGrain * kGrain;
}

// For each of `count` positions, how many of the `ends` it has reached.
Tensor ends_reached(std::int64_t count, const Tensor& ends) {
  const Tensor positions = iota({count, 1}, 0);
  return sum(ends <= positions, 1);
}

// Where the rows of the groups lie in tiles. Every index is in range, whatever the offsets are.
class GroupTiles {
 public:
  GroupTiles(const Tensor& offsets, std::int64_t rows)
      : rows_(rows),
        groups_(offsets.size(0)),
        height_(tile_height(rows, groups_)),
        count_((rows + groups_ * (height_ - 1)) / height_),
        ends_(offsets) {
    const Tensor starts = group_starts(ends_);
    const Tensor tiles = floor_divide(ends_ - starts + (height_ - 1), height_);
    const Tensor tile_ends = cumsum(tiles, 0);
    shifts_ = (tile_ends - tiles) * height_ - starts;
    owners_ = minimum(ends_reached(count_, tile_ends), groups_ - 1);
  }

  // The group of each tile. Those that no group needs go to the last.
  const Tensor& owners() const { return owners_; }

  // x[rows, width] as [tiles, height, width]. The padding is copies of other rows.
  Tensor tiled(const Tensor& x) const { return take(x, clamp(sources(), 0, rows_ - 1), 0); }

  Tensor tiled_with_zeros(const Tensor& x) const {
    const Tensor ends = of_owners(ends_);
    const Tensor is_row = unsqueeze(sources() < ends, 2);
    return where(is_row, tiled(x), 0);
  }

  // The reverse, with zeros for the rows that are in no group.
  Tensor untiled(const Tensor& tiles) const {
    const Tensor group = ends_reached(rows_, ends_);
    const Tensor shifts = take(shifts_, minimum(group, groups_ - 1), 0);
    const Tensor places = clamp(arange(rows_) + shifts, 0, count_ * height_ - 1);
    const Tensor rows = take(reshaped(tiles, {count_ * height_, tiles.size(2)}), places, 0);
    return where(unsqueeze(group < groups_, 1), rows, 0);
  }

 private:
  Tensor of_owners(const Tensor& by_group) const {
    return unsqueeze(take(by_group, owners_, 0), 1);
  }

  // The row for each place in the tiles.
  Tensor sources() const {
    const Tensor places = reshaped(arange(count_ * height_), {count_, height_});
    return places - of_owners(shifts_);
  }

  std::int64_t rows_;
  std::int64_t groups_;
  std::int64_t height_;
  // The most tiles that any offsets need.
  std::int64_t count_;
  Tensor ends_;
  // From each group's rows to their places in the tiles.
  Tensor shifts_;
  Tensor owners_;
};

bool any_is_empty(const std::vector<Tensor>& operands) {
  return std::ranges::any_of(operands, [](const Tensor& x) { return x.numel() == 0; });
}

// Operands are widened last, so that they move as they are stored.
std::vector<Tensor> grouped_rows_body(const std::vector<Tensor>& x) {
  if (any_is_empty(x)) return {zeros({x[0].size(0), x[1].size(2)}, compute_dtype(x[0].dtype()))};
  const GroupTiles tiles(x[2], x[0].size(0));
  const Tensor rows = widened(tiles.tiled(x[0]));
  const Tensor matrices = widened(take(x[1], tiles.owners(), 0));
  return {tiles.untiled(contract(rows, matrices, "tmk,tkn->tmn"))};
}

std::vector<Tensor> grouped_depth_body(const std::vector<Tensor>& x) {
  const Tensor none =
      zeros({x[2].size(0), x[0].size(1), x[1].size(1)}, compute_dtype(x[0].dtype()));
  if (any_is_empty(x)) return {none};
  const GroupTiles tiles(x[2], x[0].size(0));
  const Tensor a = widened(tiles.tiled_with_zeros(x[0]));
  const Tensor sums = contract(a, widened(tiles.tiled_with_zeros(x[1])), "tmk,tmn->tkn");
  return {scatter_add(none, 0, reshaped(tiles.owners(), {sums.size(0), 1, 1}), sums)};
}

}  // namespace

Tensor grouped_product(std::string_view name, const Tensor& a, const Tensor& b,
                       const Tensor& offsets) {
  return record_composite({a, b, offsets}, {{"name", std::string(name)}},
                          name == ir::kGroupedRows ? grouped_rows_body : grouped_depth_body)[0];
}

Tensor group_starts(const Tensor& offsets) {
  return strided(pad(offsets, 0, 1, 0), 0, 0, offsets.size(0));
}

}  // namespace gradatim::detail

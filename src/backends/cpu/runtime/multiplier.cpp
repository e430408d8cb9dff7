#include "backends/cpu/runtime/multiplier.h"

#include <algorithm>
#include <array>

#include "base/shape.h"

namespace gradatim::cpu {
namespace {

// A multiple of the height of every tile, AMX's too.
constexpr std::int64_t kStripRows = 96;
// A call of oneDNN costs more.
constexpr std::int64_t kStripRowsOfPairs = 288;
// A copy of a pays only if tiles read it for so many columns.
constexpr std::int64_t kColumnsToPay = 128;

// For a block of b: half of the second-level cache. Processors with narrow vectors have less.
std::int64_t block_bytes(const Panels& panels) {
  constexpr std::int64_t kWideRowBytes = 128;
  return (panels.row_bytes >= kWideRowBytes ? 448 : 224) << 10;
}

// As few blocks as will do, of near-equal size.
std::int64_t block_extent(std::int64_t extent, std::int64_t most, std::int64_t grain) {
  return round_up(ceil_div(extent, ceil_div(extent, std::max(most / grain * grain, grain))), grain);
}

}  // namespace

std::int64_t PackedMatrix::offset(std::int64_t k, std::int64_t column) const {
  const std::int64_t before = k / depth_block;
  return before * panels.bytes(depth_block, columns) +
         column / panels.width * panels.stride(std::min(depth_block, depth - before * depth_block));
}

// The extents of a block, and where its copies end in scratch memory.
struct Multiplier::Blocking {
  std::int64_t strip, rows, columns;
  bool packs_a;
  std::int64_t b_end, a_end;
};

Multiplier::Blocking Multiplier::blocking_for(const ProductBlock& block, Range depth) const {
  const Panels& panels = setup_.microkernel->panels();
  const std::int64_t deepest = std::min(setup_.depth_block, depth.size());
  // One strip uses a panel up, and the columns of a transposed b are read one by one anyway.
  const bool takes_one_panel = !panels.has_pairs && block.rows.size() <= kStripRows && setup_.b &&
                               setup_.b->packing.transposes;
  const std::int64_t most_panels =
      takes_one_panel ? 1 : block_bytes(panels) / panels.stride(deepest);
  const std::int64_t strip = panels.has_pairs ? kStripRowsOfPairs : kStripRows;
  Blocking of{
      .strip = strip,
      .rows = block_extent(block.rows.size(), kBlockRows, strip),
      .columns = block_extent(block.columns.size(), most_panels * panels.width, panels.width),
      .packs_a = setup_.a && (setup_.must_pack_a || block.columns.size() >= kColumnsToPay)};
  of.a_end = of.b_end = setup_.b ? panels.bytes(deepest, of.columns) : 0;
  if (of.packs_a) {
    of.a_end += packed_rows(std::min(of.rows, block.rows.size())) *
                packed_row_bytes(deepest, setup_.a->packing.to);
  }
  return of;
}

std::int64_t Multiplier::prepare(const Product& whole, const ProductBlock& block, Range depth) {
  const Blocking blocking = blocking_for(block, depth);
  std::int64_t most = 0;
  Product next = whole;
  for (const std::int64_t rows : block_sizes(block.rows.size(), blocking.strip)) {
    for (const std::int64_t columns : block_sizes(block.columns.size(), blocking.columns)) {
      for (std::int64_t k = depth.begin; k < depth.end; k += setup_.depth_block) {
        next.rows = rows;
        next.columns = columns;
        next.depth = std::min(setup_.depth_block, depth.end - k);
        next.accumulate = whole.accumulate || k > depth.begin;
        if (blocking.packs_a) next.a = setup_.a->packed_left(nullptr, next.depth);
        most = std::max(most, setup_.microkernel->prepare(next));
      }
    }
  }
  return blocking.a_end + most;
}

// A shallower block of b has more panels.
std::int64_t Multiplier::scratch_bound(const ProductBlock& block, Range depth) const {
  const std::int64_t deepest = std::min(setup_.depth_block, depth.size());
  const Panels& panels = setup_.microkernel->panels();
  const std::int64_t of_b = std::min(std::max(block_bytes(panels), panels.stride(deepest)),
                                     panels.bytes(deepest, block.columns.size()));
  const std::int64_t rows = packed_rows(std::min(kBlockRows, block.rows.size()));
  return of_b + (setup_.a ? rows * packed_row_bytes(deepest, setup_.a->packing.to) : 0);
}

std::int64_t Multiplier::packed_bytes(const ProductBlock& block, Range depth) const {
  const Blocking blocking = blocking_for(block, depth);
  const auto bytes = [&](const Packer& packer, std::int64_t lines) {
    return lines * depth.size() * static_cast<std::int64_t>(size_of(packer.packing.to));
  };
  const std::int64_t passes = ceil_div(block.rows.size(), blocking.rows);
  return (blocking.packs_a ? bytes(*setup_.a, block.rows.size()) : 0) +
         (setup_.b ? passes * bytes(*setup_.b, block.columns.size()) : 0);
}

void Multiplier::multiply(const Frame& frame, const Product& whole, const ProductBlock& block,
                          Range depth, const Epilogue& epilogue) const {
  const Blocking blocking = blocking_for(block, depth);
  const Panels& panels = setup_.microkernel->panels();
  Frame rest = frame;
  rest.scratch += blocking.a_end;

  // Sets the b of `next`, whose extents are set.
  const auto fetch_b = [&](Product& next, std::int64_t k, std::int64_t column) {
    next.panel_bytes = setup_.b || setup_.b_is_packed ? panels.stride(next.depth) : 0;
    if (setup_.b_is_packed) {
      const PackedMatrix packed{panels, whole.depth, whole.columns, setup_.depth_block};
      next.b = {whole.b.data + packed.offset(k, column), panels.row_bytes, 0};
    } else if (setup_.b) {
      next.b = setup_.b->pack_right(frame, panels, whole.b.from(k, column), next.depth,
                                    next.columns, frame.scratch, {0, next.depth});
    } else {
      next.b = whole.b.from(k, column);
    }
  };

  for (std::int64_t top = block.rows.begin; top < block.rows.end; top += blocking.rows) {
    const std::int64_t height = std::min(blocking.rows, block.rows.end - top);
    for (std::int64_t k = depth.begin; k < depth.end; k += setup_.depth_block) {
      Product next{.depth = std::min(setup_.depth_block, depth.end - k),
                   .accumulate = whole.accumulate || k > depth.begin};
      Matrix a = whole.a.from(top, k);
      if (blocking.packs_a)
        a = setup_.a->pack_left(frame, a, height, next.depth, frame.scratch + blocking.b_end);
      for (std::int64_t left = block.columns.begin; left < block.columns.end;
           left += blocking.columns) {
        next.columns = std::min(blocking.columns, block.columns.end - left);
        fetch_b(next, k, left);
        for (std::int64_t row = 0; row < height; row += blocking.strip) {
          next.rows = std::min(blocking.strip, height - row);
          next.a = a.from(row, 0);
          next.c = whole.c.from(top + row, left);
          setup_.microkernel->multiply(rest, next);
          if (epilogue && k + next.depth == depth.end)
            epilogue({{top + row, top + row + next.rows}, {left, left + next.columns}});
        }
      }
    }
  }
}

}  // namespace gradatim::cpu

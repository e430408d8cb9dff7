// The register tile at the heart of a generated matrix product.
#pragma once

#include <gradatim/base.h>

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/runtime/packer.h"

namespace gradatim::cpu {

// A block of the result that stays in registers while the depth runs.
struct Tile {
  DType dtype;
  int lanes;
  int rows;
  int vectors;
  // The lanes of the last vector that lie past the last column.
  int spare_lanes = 0;
  // If not 0, the last rows take tiles of this height, where those waste less.
  int short_rows = 0;

  // The widest that fits the registers, and that products with so many columns fill.
  static Tile choose(DType dtype, std::int64_t columns, const Target& target);

  // As `choose`, but where one tile can hold so many columns, a tile of just that width.
  static Tile span(DType dtype, std::int64_t columns, const Target& target);

  // The quickest for products of just this size.
  static Tile fit(DType dtype, std::int64_t rows, std::int64_t columns, const Target& target);

  int columns() const { return vectors * lanes - spare_lanes; }
  Panels panels() const {
    return {columns(), std::int64_t{vectors} * lanes * static_cast<std::int64_t>(size_of(dtype))};
  }
};

// A TileKernel. If `masked` it takes any number of columns up to the tile's.
KernelSource tile_kernel_source(const Tile& tile, bool masked);

}  // namespace gradatim::cpu

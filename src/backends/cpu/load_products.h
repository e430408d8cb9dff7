// The kernels that matrix products and attention share.
#pragma once

#include "backends/cpu/codegen/tile.h"
#include "backends/cpu/load.h"

namespace gradatim::cpu {

// For products of about so many columns. With `exact`, all have just so many.
MicrokernelPtr add_tiles(Loader& loader, const Tile& tile, std::int64_t columns, bool exact);
MicrokernelPtr add_bf16_microkernel(Loader& loader);

enum class Side : std::uint8_t { left, right };

// For an operand whose elements are nearest `along_depth`, or else across it. A copy in bf16 has
// pairs.
Packer add_packer(Loader& loader, Side side, bool along_depth, DType from, DType to,
                  bool rounds = false);

}  // namespace gradatim::cpu

// Tasks that multiply matrices.
#pragma once

#include "backends/cpu/runtime/tile_multiplier.h"
#include "lowering/program_builder.h"

namespace gradatim::codegen {

// Reads a and b where they lie, whatever their strides. The rows of `result` are dense.
// Outside a loop's body, one of them may be bf16 or f16 where the others are f32.
void lower_contract(ProgramBuilder& program, std::string_view spec, const View& a, const View& b,
                    const View& result, bool accumulate);

// Register tiles for products with about this many columns. With `exact`, all have just so many.
runtime::Tiles add_tiles(ProgramBuilder& program, DType dtype, std::int64_t columns, bool exact);

}  // namespace gradatim::codegen

// Tasks that walk one axis in an order of their own.
#pragma once

#include "lowering/program_builder.h"

namespace gradatim::codegen {

void lower_gather(ProgramBuilder& program, const ir::Op& op, const View& table, const View& indices,
                  const View& result);

// Adds to `table` where it lies.
void lower_scatter_add(ProgramBuilder& program, const ir::Op& op, const View& table,
                       const View& indices, const View& updates);

void lower_cumsum(ProgramBuilder& program, const ir::Op& op, const View& x, const View& result);

}  // namespace gradatim::codegen

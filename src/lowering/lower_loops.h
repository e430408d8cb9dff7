// Tasks that run a loop kernel.
#pragma once

#include "lowering/program_builder.h"

namespace gradatim::codegen {

// A result may coincide with an operand.
void lower_fusion(ProgramBuilder& program, const ir::Graph& body, std::span<const View> operands,
                  std::span<const View> results);

// Adds nothing if the elements are already there.
void lower_copy(ProgramBuilder& program, const View& from, const View& to);

// Into a dense temporary.
View lower_copy(ProgramBuilder& program, const View& from);

// `to` has extent 1 on `axis`.
void lower_sum(ProgramBuilder& program, const View& from, int axis, const View& to);

}  // namespace gradatim::codegen

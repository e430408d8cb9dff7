#pragma once

#include "lowering/program_builder.h"

namespace gradatim::codegen {

// Adds the tasks of an "attention" or "attention_grad" composite, and returns where its results
// will lie. Each has its axes in memory in the order of the operand that it resembles, so undoing
// the transposition that made the heads needs no copy.
std::vector<View> lower_attention(ProgramBuilder& program, const ir::Attributes& attributes,
                                  std::span<const View> operands);

}  // namespace gradatim::codegen

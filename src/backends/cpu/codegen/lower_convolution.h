// The tasks of convolution, pooling and their gradients.
#pragma once

#include "lowering/program_builder.h"

namespace gradatim::codegen {

// All the views are dense, and f32.
void lower_window(ProgramBuilder& program, const ir::Attributes& attributes,
                  std::span<const View> operands, std::span<const View> results);

}  // namespace gradatim::codegen

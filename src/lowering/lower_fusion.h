#pragma once

#include "lowering/builder.h"

namespace gradatim::lowering {

// Adds the loop nest of a fusion's body. A result may coincide with an operand.
void lower_fusion(CommandBuilder& out, const ir::Graph& body, std::span<const View> operands,
                  std::span<const View> results);

}  // namespace gradatim::lowering

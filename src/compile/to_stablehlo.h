#pragma once

#include <gradatim/signature.h>

#include <span>

#include "tensor/trace.h"

namespace gradatim::detail {

// With no budget, what to save is left to whoever compiles the text. With one, the text has the
// planner's choices. `specs` name the inputs, and may be left out.
std::string to_stablehlo(const ir::Graph& recorded, const ProgramOptions& options,
                         std::span<const TensorSpec> specs = {});

}  // namespace gradatim::detail

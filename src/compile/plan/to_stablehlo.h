#pragma once

#include "compile/plan/program_options.h"
#include "export/shardy_inputs.h"

namespace gradatim::detail {

// With no budget, what to save is left to whoever compiles the text. With one, the text has the
// planner's choices.
std::string to_stablehlo(const ir::Graph& recorded, const ProgramOptions& options);

// One of several recorded graphs, which must agree on how their state is split.
std::string to_stablehlo(std::span<const stablehlo::StepGraph> step, std::size_t graph,
                         const ProgramOptions& options);

}  // namespace gradatim::detail

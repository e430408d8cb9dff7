// The state of an exported step, to and from a checkpoint. All its ranks call these together.
#pragma once

#include <gradatim/export.h>

#include "compile/exported/shared_state.h"
#include "compile/plan/program_options.h"

namespace gradatim::detail {

void save_checkpoint(const std::filesystem::path& folder, const SharedState& state,
                     const ProgramOptions& options, const CheckpointOptions& contents);

void load_checkpoint(const std::filesystem::path& folder, const SharedState& state,
                     const ProgramOptions& options);

}  // namespace gradatim::detail

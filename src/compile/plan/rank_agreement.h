#pragma once

#include "base/storage.h"
#include "compile/plan/program_options.h"

namespace gradatim::detail {

// Throws on every rank unless all have the same program, and the same value of each replicated
// input. Large state is compared only if this `is_first_run`.
void compare_with_other_ranks(const Hash& program, const std::vector<StoragePtr>& inputs,
                              const ProgramOptions& options, bool is_first_run);

}  // namespace gradatim::detail

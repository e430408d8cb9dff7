#pragma once

#include <gradatim/module.h>

#include <set>

namespace gradatim::nn {

// `load_state_dict`, for which the state with the paths in `may_lack` need not be among the
// tensors. A tensor that the module has no place for may be undefined.
UnmatchedNames load_tensors(ModuleBase& module, const StateDict& tensors,
                            const LoadOptions& options, const std::set<std::string>& may_lack);

}  // namespace gradatim::nn

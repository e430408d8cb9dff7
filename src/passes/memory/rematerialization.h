// Trading time for memory, by recomputing values in place of saving them.
#pragma once

#include "passes/memory/memory_model.h"

namespace gradatim::passes {

// One choice of what to save.
struct RematerializationPlan {
  Saved saved;
  MemoryModel::Estimate estimate;
};

// The first plan saves the minimum cut. Each later one saves less, and has a lower peak. The values
// that take the least time per byte to recompute are given up first. For
//
//   %a = contract[spec="mk,kn->mn"] %x, %u; %h = tanh %a; %b = contract[spec="mk,kn->mn"] %h, %v
//
// the first plan saves one value for each product, and a later one recomputes %h from %x.
std::vector<RematerializationPlan> rematerialization_candidates(const ir::Graph& optimized,
                                                                const DeviceSpec& device);

}  // namespace gradatim::passes

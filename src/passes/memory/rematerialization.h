// Trading time for memory, by dropping saved values.
#pragma once

#include "passes/memory/memory_model.h"

namespace gradatim::passes {

// One choice of what to save.
struct RematerializationPlan {
  Saved saved;
  MemoryModel::Estimate estimate;
};

// From the minimum cut down: each rung saves less than the last, and has a lower peak. The values
// that cost the least time for each byte go first.
std::vector<RematerializationPlan> rematerialization_candidates(const ir::Graph& optimized,
                                                                const Rates& rates);

}  // namespace gradatim::passes

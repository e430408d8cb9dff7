// Finished plans, kept on disk between runs: see docs/internals/kernel-cache.md.
#pragma once

#include "base/disk_cache.h"
#include "compile/plan/finished_plan.h"

namespace gradatim::detail {

// Covers all that a plan depends on.
Hash plan_key(const ir::Graph& recorded, const ProgramOptions& options,
              const passes::DeviceSpec& device);

// The user's. Null if there is none, and while passes are verified, which they must run for.
DiskCache* plan_cache();

struct FoundPlan {
  FinishedPlan plan;
  bool was_cached = false;
};

// The plan in `cache`, or else a new one, which is then kept there unless it is quick to make
// again.
FoundPlan find_or_make_plan(const ir::Graph& recorded, const ProgramOptions& options,
                            const backends::Backend& backend, DiskCache* cache);

}  // namespace gradatim::detail

// A matrix product for each group, where the groups' sizes are known only when it runs.
#pragma once

#include "backends/cpu/runtime/matmul_task.h"

namespace gradatim::cpu {

struct GroupedMatmulCall {
  // As if one group had everything. It has no loops around it.
  MatmulCall whole;
  // Whether the groups share out the rows, or else the depth.
  bool splits_rows;
  // With strides for a, b, c and the offsets.
  Loop groups;
  Address offsets;
};

// Each part has a fixed cell of c, so all have equal work under any routing. The multiplier's
// microkernel must be one that takes any extents.
std::unique_ptr<Task> make_grouped_matmul_task(GroupedMatmulCall call, Multiplier multiplier,
                                               int threads);

}  // namespace gradatim::cpu

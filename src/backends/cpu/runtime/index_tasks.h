// Gather and scatter-add, which check every index as they use it.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "backends/cpu/runtime/task.h"
#include "ir/origin.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

struct IndexedCall {
  // The table, the i64 indices, and the elements that are read from the table or added to it.
  std::array<Address, 3> tensors;
  // Over the indices. They do not move along the table's indexed axis.
  Loops loops;
  DType dtype;
  std::int64_t axis_extent;
  std::int64_t axis_stride;
  // Says in an error where the op came from.
  ir::Origin origin;
};

std::unique_ptr<Task> make_gather_task(IndexedCall call, int threads);

// Equal indices add in their order, however many threads there are.
std::unique_ptr<Task> make_scatter_add_task(IndexedCall call, int threads);

// Whether the axes that are not indexed give every thread enough of its own. If not, each thread
// reads all the indices, and frequent ones share out unevenly.
bool has_slices_for(const IndexedCall& scatter, int threads);

}  // namespace gradatim::cpu

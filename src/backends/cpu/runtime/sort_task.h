#pragma once

#include <array>
#include <memory>

#include "backends/cpu/runtime/task.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

struct SortCall {
  // The operand and the result.
  std::array<Address, 2> tensors;
  Loops rows;
  // It has the operand's extent.
  Loop along;
  // How many positions each row yields.
  std::int64_t size;
  bool descending;
  DType dtype;
};

// It grows with the length of a row, and so is planned with the arena.
std::int64_t sort_scratch_bytes(const SortCall& call, int threads);

std::unique_ptr<Task> make_sort_task(SortCall call, Address scratch, int threads);

}  // namespace gradatim::cpu

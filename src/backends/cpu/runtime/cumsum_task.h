// Running sums, which add floats in f64.
#pragma once

#include <array>

#include "backends/cpu/runtime/task.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

struct CumsumCall {
  // The operand and the result.
  std::array<Address, 2> tensors;
  Loops rows;
  Loop along;
  DType dtype;
};

// Rows that are few and long are cut into chunks, whose totals need this much. It is 0 otherwise.
std::int64_t cumsum_scratch_bytes(const CumsumCall& call, int threads);

// With chunks, one task finds their totals, and another the results.
void add_cumsum_tasks(Tasks& tasks, const CumsumCall& call, Address scratch, int threads);

}  // namespace gradatim::cpu

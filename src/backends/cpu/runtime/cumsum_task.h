#pragma once

#include <array>
#include <memory>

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

std::unique_ptr<Task> make_cumsum_task(CumsumCall call, int threads);

}  // namespace gradatim::cpu

#pragma once

#include <llvm/IR/Module.h>

#include <vector>

namespace gradatim::simulated_gpu {

// Afterwards, each global and alloca is a simulated address, so that accesses to it are checked
// like those to device memory. Returns a constant `Variable` for each.
//
//   %p = getelementptr float, ptr addrspace(3) @sums, i32 %i    =>
//   %p = getelementptr float, ptr addrspace(3) inttoptr (i64 0x2000008000000004), i32 %i
[[nodiscard]] std::vector<llvm::Constant*> lower_variables(llvm::Module& module);

}  // namespace gradatim::simulated_gpu

#pragma once

#include <llvm/IR/Module.h>

namespace gradatim::simulated_gpu {

// Turns an NVPTX module with one kernel into a module for any 64-bit host, which defines only that
// kernel's KernelDescriptor. Throws a Refusal for whatever is not simulated.
void lower_kernel(llvm::Module& module);

}  // namespace gradatim::simulated_gpu

#pragma once

#include <llvm/IR/Module.h>

namespace gradatim::simulated_gpu {

// Afterwards, every access is checked, NVVM's intrinsics are calls of the runtime in kernel/abi.h,
// and arithmetic rounds as on a card. Throws a Refusal for whatever is not simulated.
//
//   %i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()    %i = call i32 @simulated.read_register(i32 0)
//   %x = load float, ptr %p, align 4            =>    %q = call ptr @simulated.translate(%p, 4, 4,
//   0)
//                                                     %x = load float, ptr %q, align 1
void lower_operations(llvm::Module& module);

}  // namespace gradatim::simulated_gpu

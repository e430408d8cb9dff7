#pragma once

#include "backends/cuda/codegen/gpu_emitter.h"
#include "backends/cuda/codegen/kernels.h"

namespace gradatim::cuda {

// One thread for each of `count` items. `key` covers all else that `body` depends on.
GpuKernel flat_kernel(std::string kind, Hasher key,
                      std::vector<codegen::Emitter::Parameter> parameters, std::int64_t count,
                      bool is_predicated, std::function<void(GpuEmitter&, llvm::Value* item)> body);

}  // namespace gradatim::cuda

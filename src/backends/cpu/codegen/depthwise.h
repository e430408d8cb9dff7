// The register tile of a depthwise convolution.
#pragma once

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/runtime/convolution_tasks.h"

namespace gradatim::cpu {

// A DepthwiseKernel.
KernelSource depthwise_kernel_source(const DepthwiseTile& tile);

}  // namespace gradatim::cpu

// The transforms of a Winograd convolution, with a channel in each lane.
#pragma once

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/runtime/winograd_task.h"

namespace gradatim::cpu {

// A WinogradImageKernel or a WinogradFilterKernel. `lanes` is a multiple of 4.
KernelSource winograd_kernel_source(WinogradTransform transform, int lanes);

}  // namespace gradatim::cpu

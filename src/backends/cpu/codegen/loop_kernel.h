// The vectorized code of a loop nest's kernel. Extents, strides and constants are its arguments, so
// equal kernels share their code, whichever layer or shape they came from.
#pragma once

#include <span>

#include "backends/cpu/codegen/jit.h"
#include "lowering/kernel.h"

namespace gradatim::cpu {

// The loop whose iterations share a vector. A row is one pass of the inner loop.
enum class Vectors : std::uint8_t { none, inner, outer };

// A LoopKernel. `strides` are those of the tensors along the loop of `vectors`.
KernelSource loop_kernel_source(lowering::Kernel kernel, Vectors vectors,
                                std::span<const std::int64_t> strides, const Target& target);

}  // namespace gradatim::cpu

// The vectorized code of a loop nest's kernel. Extents, strides and constants are its arguments, so
// equal kernels share their code, whichever layer or shape they came from.
#pragma once

#include <span>

#include "backends/cpu/codegen/jit.h"
#include "lowering/kernel.h"

namespace gradatim::cpu {

// The loop whose iterations share a vector. A row is one pass of the inner loop.
enum class Vectors : std::uint8_t { none, inner, outer };

// What a kernel may assume of a vectorized loop that is short. A 0 says nothing.
struct ShortLoop {
  // The elements past its last whole vector. A constant mask needs no masked store, which is slow.
  int tail = 0;
  // Of an outer loop: all its vectors, with that of the tail. They then go down the rows of a
  // matrix together, and so read it once.
  int vectors = 0;
};

// A LoopKernel. `strides` are those of the tensors along the loop of `vectors`.
KernelSource loop_kernel_source(lowering::Kernel kernel, Vectors vectors,
                                std::span<const std::int64_t> strides, const Target& target,
                                const ShortLoop& known = {});

}  // namespace gradatim::cpu

// The generated code that packs an operand of a product: it converts, pairs and transposes.
#pragma once

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/runtime/packer.h"

namespace gradatim::cpu {

// A PackKernel.
KernelSource pack_kernel_source(const Packing& packing);

}  // namespace gradatim::cpu

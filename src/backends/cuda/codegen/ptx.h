#pragma once

#include "backends/cuda/codegen/kernels.h"

namespace gradatim::cuda {

struct Ptx {
  // For compute capability 8.0, which the driver compiles for any later card too.
  std::string code;
  // What it was made from.
  std::string llvm_ir;

  // What the driver is given: the code, and then the IR in comments that start with "//ir ". A
  // debugger shows both, and the simulated GPU runs the IR.
  std::string annotated() const;
};

Ptx compile_to_ptx(const GpuKernel& kernel);

}  // namespace gradatim::cuda

#pragma once

#include <cuda.h>

#include "cublaslt/problem.h"

namespace gradatim::simulated_gpu {

struct Operands {
  double alpha;
  double beta;
  CUdeviceptr a, b, c, d;
};

// Computes a valid problem, inside host work. With a beta of zero, C is not read.
void multiply(const Problem& problem, const Operands& operands);

}  // namespace gradatim::simulated_gpu

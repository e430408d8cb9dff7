#pragma once

namespace gradatim::bench {

// The GFLOP/s at which oneDNN multiplies large f32 matrices on this machine, with OpenMP's
// threads. A step's matrix FLOPs at this rate are a floor under its time.
double matmul_gflops();

}  // namespace gradatim::bench

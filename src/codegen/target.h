#pragma once

#include <string>

namespace gradatim::codegen {

// The processor that kernels are generated for.
struct Target {
  // "avx512", "avx2" or "portable".
  std::string name;
  // As LLVM spells them.
  std::string triple;
  std::string cpu;
  std::string features;
  // How many f32 fit in a vector register, and how many such registers there are.
  int lanes = 0;
  int registers = 0;
};

// The best that this machine runs, or no more than GRADATIM_TARGET names.
const Target& host_target();

// A 64-bit Arm processor, to check that every kernel compiles for one.
Target aarch64_target();

}  // namespace gradatim::codegen

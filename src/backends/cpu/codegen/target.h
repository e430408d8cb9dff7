#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gradatim::cpu {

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

// Every target that this machine runs, best first. The last is "portable".
std::vector<Target> supported_targets();

// The best of those that is no more than the one named. Throws if no target has that name.
Target best_target_up_to(std::string_view name);

// The best that this machine runs, or no more than GRADATIM_TARGET names.
const Target& host_target();

// A 64-bit Arm processor, to check that every kernel compiles for one.
Target aarch64_target();

}  // namespace gradatim::cpu

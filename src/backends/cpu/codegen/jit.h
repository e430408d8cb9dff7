// From LLVM IR to addresses that can be called.
#pragma once

#include <functional>
#include <span>

#include "backends/cpu/codegen/target.h"
#include "codegen/compiler.h"

namespace gradatim::cpu {

using codegen::KernelSource;

struct LoadedKernels {
  // One for each source, valid as long as the process lives.
  std::vector<void*> addresses;
  int distinct = 0;
  // Those found neither in memory nor on disk.
  int compiled = 0;
};

// Compiles what is missing, on up to `threads` threads, for a target that this machine runs.
LoadedKernels load_kernels(std::span<const KernelSource> sources, int threads,
                           const Target& target = host_target());

// The name of a kernel's function in its object file.
std::string symbol_name(const KernelSource& source, const Target& target);

// The object file of one kernel. Throws if the source emits bad IR.
std::string compile_object(const KernelSource& source, const Target& target);

}  // namespace gradatim::cpu

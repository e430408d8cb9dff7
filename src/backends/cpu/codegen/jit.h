// From LLVM IR to addresses that can be called.
#pragma once

#include <functional>
#include <span>

#include "backends/cpu/codegen/target.h"
#include "base/hash.h"

namespace llvm {
class Module;
}

namespace gradatim::codegen {

struct KernelSource {
  // Equal keys promise equal code. The target and the build of the library are no part of it.
  Hash key;
  // Adds one external function of this name. May be called from any thread.
  std::function<void(llvm::Module& module, const std::string& name)> emit;
};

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

}  // namespace gradatim::codegen

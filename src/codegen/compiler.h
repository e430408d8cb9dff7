// From a kernel's source to its code: emit, verify, tidy, select instructions.
#pragma once

#include <functional>
#include <memory>
#include <string>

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

// As LLVM spells them.
struct Machine {
  std::string triple;
  std::string cpu;
  std::string features;
};

// One module, on one thread.
class Compiler {
 public:
  Compiler(const Machine& machine, const std::string& name);
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  ~Compiler();

  llvm::Module& module();
  // Throws unless the module is valid and defines a function of its own name.
  void verify();
  // Kernels arrive vectorized and unrolled, so all that is left is to tidy up after the emitters.
  void tidy();

  std::string ir();
  // Only one of these may be called, once.
  std::string object_file();
  std::string assembly();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gradatim::codegen

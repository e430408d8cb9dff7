#include <llvm/IR/Module.h>

#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/codegen/unmask.h"
#include "codegen/lanes.h"

namespace gradatim::cpu {
namespace {

void set_attributes(llvm::Module& module, const Target& target) {
  // Left alone, LLVM splits 512-bit vectors in two.
  const std::string vector_bits = std::to_string(target.lanes * 32);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr("prefer-vector-width", vector_bits);
    function.addFnAttr("min-legal-vector-width", vector_bits);
    function.setDoesNotThrow();
  }
}

}  // namespace

std::string compile_object(const KernelSource& source, const Target& target) {
  const std::string name = symbol_name(source, target);
  codegen::Compiler compiler({target.triple, target.cpu, target.features}, name);
  llvm::Module& module = compiler.module();
  if (target.name == "avx512") module.addModuleFlag(llvm::Module::Error, codegen::kAvx512Flag, 1);
  source.emit(module, name);
  compiler.verify();
  set_attributes(module, target);
  compiler.tidy();
  unmask_short_accesses(module);
  return compiler.object_file();
}

}  // namespace gradatim::cpu

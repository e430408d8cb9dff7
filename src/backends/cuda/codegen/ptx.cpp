#include "backends/cuda/codegen/ptx.h"

#include <llvm/IR/Module.h>

#include <ranges>

#include "backends/cuda/codegen/device_math.h"
#include "codegen/lanes.h"

namespace gradatim::cuda {

std::string Ptx::annotated() const {
  std::string text = code;
  for (const auto line : std::views::split(llvm_ir, '\n'))
    text.append("//ir ").append(line.begin(), line.end()).push_back('\n');
  return text;
}

Ptx compile_to_ptx(const GpuKernel& kernel) {
  codegen::Compiler compiler({"nvptx64-nvidia-cuda", "sm_80", "+ptx80"}, kernel.name());
  for (const char* flag : {codegen::kHalvesFlag, codegen::kExtremesFlag})
    compiler.module().addModuleFlag(llvm::Module::Error, flag, 1);
  kernel.source.emit(compiler.module(), kernel.name());
  define_device_math(compiler.module());
  compiler.verify();
  compiler.tidy();
  std::string llvm_ir = compiler.ir();
  return {compiler.assembly(), std::move(llvm_ir)};
}

}  // namespace gradatim::cuda

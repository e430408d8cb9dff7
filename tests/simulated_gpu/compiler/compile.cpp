#include "compiler/compile.h"

#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "base/float_mode.h"
#include "compiler/lower_kernel.h"
#include "device/failure.h"

namespace gradatim::simulated_gpu {
namespace {

std::unique_ptr<llvm::TargetMachine> make_host_machine() {
  static std::once_flag registered;
  std::call_once(registered, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  const llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  require(target != nullptr, CUDA_ERROR_JIT_COMPILER_NOT_FOUND, "{}", error);
  // Tests compile thousands of kernels and run most of them once, so the code is not optimized.
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, host_processor(), "", llvm::TargetOptions(), llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::None));
}

std::unique_ptr<llvm::Module> parse_and_verify(const std::string& ir, llvm::LLVMContext& context) {
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> module = llvm::parseAssemblyString(ir, diagnostic, context);
  require(module != nullptr, CUDA_ERROR_INVALID_PTX, "line {} of the IR: {}",
          diagnostic.getLineNo(), diagnostic.getMessage().str());
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(*module, &stream)) {
    refuse(CUDA_ERROR_INVALID_PTX, "the IR is invalid: {}", problems);
  }
  return module;
}

}  // namespace

const char* host_processor() {
  // A level of the ABI rather than a model, so that machines can share a kernel cache.
  static const bool kLevel3 = [] {
    const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
    const auto has = [&](const char* feature) { return features.lookup(feature); };
    return std::ranges::all_of(std::array{"avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"},
                               has);
  }();
  return kLevel3 ? "x86-64-v3" : "generic";
}

std::string compile_for_host(const std::string& ir) {
  // LLVM folds some constants with the host's own arithmetic.
  const DefaultFloatMode float_mode;
  thread_local const std::unique_ptr<llvm::TargetMachine> machine = make_host_machine();

  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = parse_and_verify(ir, context);
  lower_kernel(*module);
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());

  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile)) {
    refuse(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, "LLVM cannot write object files for this host");
  }
  passes.run(*module);
  return std::string(object);
}

}  // namespace gradatim::simulated_gpu

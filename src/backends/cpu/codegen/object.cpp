// From a kernel's source to its object file: emit, verify, tidy, select instructions.
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/LICM.h>
#include <llvm/Transforms/Scalar/SROA.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>

#include <mutex>

#include "backends/cpu/codegen/jit.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "codegen/lanes.h"

namespace gradatim::codegen {
namespace {

void register_back_ends() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target) {
  static std::once_flag registered;
  std::call_once(registered, register_back_ends);

  const llvm::Triple triple(target.triple);
  std::string error;
  const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(triple, error);
  if (back_end == nullptr) fail("cannot generate code for {}: {}", target.triple, error);
  return std::unique_ptr<llvm::TargetMachine>(
      back_end->createTargetMachine(triple, target.cpu, target.features, llvm::TargetOptions(),
                                    llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

void verify(const llvm::Module& module, const std::string& name) {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream)) {
    fail("internal error: {} is not valid LLVM IR: {}", name, problems);
  }
  const llvm::Function* kernel = module.getFunction(name);
  if (kernel == nullptr || kernel->isDeclaration() || !kernel->hasExternalLinkage()) {
    fail("internal error: the source of {} does not define it", name);
  }
}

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

// Kernels arrive vectorized and unrolled, so all that is left is to tidy up after the emitters.
void optimize(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);

  llvm::FunctionPassManager passes;
  passes.addPass(llvm::SROAPass(llvm::SROAOptions::ModifyCFG));
  passes.addPass(llvm::EarlyCSEPass());
  passes.addPass(llvm::InstCombinePass());
  passes.addPass(llvm::SimplifyCFGPass());
  passes.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LICMPass(llvm::LICMOptions()),
                                                       /*UseMemorySSA=*/true));
  llvm::createModuleToFunctionPassAdaptor(std::move(passes)).run(module, modules);
}

std::string emit_object(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile)) {
    fail("cannot write object files for {}", machine.getTargetTriple().str());
  }
  passes.run(module);
  return std::string(object);
}

}  // namespace

std::string compile_object(const KernelSource& source, const Target& target) {
  // LLVM folds some constants with the host's own arithmetic.
  const DefaultFloatMode float_mode;
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(target);
  const std::string name = symbol_name(source, target);

  llvm::LLVMContext context;
  llvm::Module module(name, context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  if (target.name == "avx512") module.addModuleFlag(llvm::Module::Error, kAvx512Flag, 1);

  source.emit(module, name);
  verify(module, name);
  set_attributes(module, target);
  optimize(module, *machine);
  return emit_object(module, *machine);
}

}  // namespace gradatim::codegen

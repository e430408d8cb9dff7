#include "codegen/compiler.h"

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

#include "base/error.h"
#include "base/float_mode.h"

namespace gradatim::codegen {
namespace {

void register_targets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Machine& machine) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);
  const llvm::Triple triple(machine.triple);
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) fail("cannot generate code for {}: {}", machine.triple, error);
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, machine.cpu, machine.features, llvm::TargetOptions(),
                                  llvm::Reloc::PIC_, llvm::CodeModel::Small));
}

}  // namespace

struct Compiler::State {
  State(const Machine& given, const std::string& name)
      : machine(make_machine(given)), module(name, context) {
    module.setTargetTriple(machine->getTargetTriple());
    module.setDataLayout(machine->createDataLayout());
  }

  std::string emit(llvm::CodeGenFileType type) {
    llvm::SmallString<0> code;
    llvm::raw_svector_ostream stream(code);
    llvm::legacy::PassManager passes;
    if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
      fail("cannot write code for {}", machine->getTargetTriple().str());
    passes.run(module);
    return std::string(code);
  }

  // LLVM folds some constants with the host's own arithmetic.
  DefaultFloatMode float_mode;
  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  llvm::Module module;
};

Compiler::Compiler(const Machine& machine, const std::string& name)
    : state_(std::make_unique<State>(machine, name)) {}

Compiler::~Compiler() = default;

llvm::Module& Compiler::module() { return state_->module; }

void Compiler::verify() {
  const std::string name = module().getName().str();
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module(), &stream)) {
    fail("internal error: {} is not valid LLVM IR: {}", name, problems);
  }
  const llvm::Function* kernel = module().getFunction(name);
  if (kernel == nullptr || kernel->isDeclaration() || !kernel->hasExternalLinkage()) {
    fail("internal error: the source of {} does not define it", name);
  }
}

void Compiler::tidy() {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(state_->machine.get());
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
  llvm::createModuleToFunctionPassAdaptor(std::move(passes)).run(module(), modules);
}

std::string Compiler::ir() {
  std::string text;
  llvm::raw_string_ostream(text) << module();
  return text;
}

std::string Compiler::object_file() { return state_->emit(llvm::CodeGenFileType::ObjectFile); }
std::string Compiler::assembly() { return state_->emit(llvm::CodeGenFileType::AssemblyFile); }

}  // namespace gradatim::codegen

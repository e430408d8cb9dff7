#include "compiler/lower_kernel.h"

#include <llvm/IR/IRBuilder.h>

#include <optional>

#include "compiler/constants.h"
#include "compiler/lower_operations.h"
#include "compiler/lower_variables.h"
#include "device/failure.h"
#include "kernel/abi.h"

namespace gradatim::simulated_gpu {
namespace {

// A launch has 4 KiB of parameters.
constexpr std::size_t kMaxParameters = 4096 / sizeof(std::uint64_t);

llvm::Function& only_kernel(llvm::Module& module) {
  std::vector<llvm::Function*> kernels;
  for (llvm::Function& function : module) {
    if (function.getCallingConv() == llvm::CallingConv::PTX_Kernel) kernels.push_back(&function);
  }
  require(kernels.size() == 1 && !kernels[0]->isDeclaration() && kernels[0]->use_empty(),
          CUDA_ERROR_INVALID_PTX, "a module must define one ptx_kernel, which nothing calls");
  return *kernels[0];
}

// The value of "nvvm.reqntid" or "nvvm.maxntid".
std::optional<std::uint64_t> thread_bound(const llvm::Function& kernel, const char* attribute) {
  if (!kernel.hasFnAttribute(attribute)) return std::nullopt;
  const auto [x, rest] = kernel.getFnAttribute(attribute).getValueAsString().split(',');
  std::uint64_t threads = 0;
  require(!x.getAsInteger(10, threads) && threads >= 1 && threads <= kMaxThreads &&
              (rest.empty() || rest == "1" || rest == "1,1"),
          CUDA_ERROR_INVALID_PTX, "{} must give 1 to {} threads, along x", attribute, kMaxThreads);
  return threads;
}

// Moves the kernel's body into `void entry(ptr arguments)`. Each argument is loaded where it is
// used, so that a thread does not pay for the hundreds that it may never use.
llvm::Function* make_entry(llvm::Function& kernel) {
  require(kernel.arg_size() <= kMaxParameters, CUDA_ERROR_INVALID_PTX,
          "a kernel has at most {} parameters", kMaxParameters);
  llvm::IRBuilder<> builder(kernel.getContext());
  llvm::Function* entry = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy()}, /*isVarArg=*/false),
      llvm::GlobalValue::InternalLinkage, "simulated.entry", kernel.getParent());
  entry->splice(entry->end(), &kernel);

  for (llvm::Argument& parameter : kernel.args()) {
    llvm::Type* type = parameter.getType();
    require((type->isPointerTy() && !parameter.hasByValAttr()) || type->isIntegerTy(64),
            CUDA_ERROR_INVALID_PTX, "parameter {} is neither ptr nor i64", parameter.getArgNo());
    llvm::SmallDenseMap<llvm::BasicBlock*, llvm::Value*> loads;
    for (llvm::Use& use : llvm::make_early_inc_range(parameter.uses())) {
      auto* user = llvm::cast<llvm::Instruction>(use.getUser());
      const auto* phi = llvm::dyn_cast<llvm::PHINode>(user);
      llvm::BasicBlock* block = phi != nullptr ? phi->getIncomingBlock(use) : user->getParent();
      llvm::Value*& load = loads[block];
      if (load == nullptr) {
        builder.SetInsertPoint(block, block->getFirstInsertionPt());
        load = builder.CreateLoad(
            type, builder.CreateConstGEP1_32(type, entry->getArg(0), parameter.getArgNo()));
      }
      use.set(load);
    }
  }
  return entry;
}

// Drops what was said of functions for the card's sake, or is no longer true of them.
void reset_attributes(llvm::Function& function) {
  require(function.getDenormalMode(llvm::APFloat::IEEEsingle()) == llvm::DenormalMode::getIEEE(),
          CUDA_ERROR_INVALID_PTX, "flushing subnormals to zero is not simulated");
  function.setAttributes(function.getAttributes().removeFnAttributes(function.getContext()));
  function.setDoesNotThrow();
  function.setCallingConv(llvm::CallingConv::C);
  function.setLinkage(llvm::GlobalValue::InternalLinkage);
}

bool synchronizes(const llvm::Module& module) {
  return module.getFunction(runtime::kBlockBarrier) != nullptr ||
         module.getFunction(runtime::kWarpBarrier) != nullptr ||
         module.getFunction(runtime::kShuffleButterfly) != nullptr;
}

}  // namespace

void lower_kernel(llvm::Module& module) {
  require(module.getTargetTriple().str() == "nvptx64-nvidia-cuda", CUDA_ERROR_INVALID_PTX,
          "the IR's triple is '{}'", module.getTargetTriple().str());
  llvm::Function& kernel = only_kernel(module);
  const std::optional<std::uint64_t> required = thread_bound(kernel, "nvvm.reqntid");
  const std::optional<std::uint64_t> most = thread_bound(kernel, "nvvm.maxntid");
  require(!required || !most, CUDA_ERROR_INVALID_PTX, "PTX allows only one of reqntid and maxntid");

  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) reset_attributes(function);
  }
  const std::vector<llvm::Constant*> variables = lower_variables(module);
  lower_operations(module);
  // Last, because its loads are from the host's memory.
  llvm::Function* entry = make_entry(kernel);
  reset_attributes(*entry);

  llvm::GlobalVariable* descriptor = pointer_field(
      module,
      llvm::ConstantStruct::getAnon(
          {text_field(module, kernel.getName()), entry, integer_field(module, kernel.arg_size()),
           integer_field(module, required.value_or(1)),
           integer_field(module, required.value_or(most.value_or(kMaxThreads))),
           integer_field(module, synchronizes(module) ? 1 : 0),
           integer_field(module, variables.size()),
           pointer_field(module, llvm::ConstantStruct::getAnon(module.getContext(), variables))}));
  descriptor->setName(kDescriptorSymbol);
  descriptor->setLinkage(llvm::GlobalValue::ExternalLinkage);
  kernel.eraseFromParent();
}

}  // namespace gradatim::simulated_gpu

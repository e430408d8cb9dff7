#include "compiler/lower_variables.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/Support/NVPTXAddrSpace.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include "compiler/constants.h"
#include "device/failure.h"
#include "kernel/abi.h"

namespace gradatim::simulated_gpu {
namespace {

constexpr std::uint64_t kMaxStaticSharedBytes = 48 << 10;

class VariableLowering {
 public:
  explicit VariableLowering(llvm::Module& module) : module_(module) {}

  void lower(llvm::GlobalVariable& global) {
    require(global.hasInitializer(), CUDA_ERROR_INVALID_PTX,
            "the external variable {} is not simulated", global.getName().str());
    const llvm::DataLayout& layout = module_.getDataLayout();
    const std::uint64_t size = layout.getTypeAllocSize(global.getValueType());
    const llvm::Align alignment =
        layout.getValueOrABITypeAlignment(global.getAlign(), global.getValueType());
    if (global.getAddressSpace() == llvm::NVPTXAS::ADDRESS_SPACE_SHARED) {
      shared_bytes_ = llvm::alignTo(shared_bytes_, alignment) + size;
      require(shared_bytes_ <= kMaxStaticSharedBytes, CUDA_ERROR_INVALID_PTX,
              "a block has at most {} bytes of static shared memory", kMaxStaticSharedBytes);
      place(global, Space::shared, size, alignment, integer_field(module_, 0));
    } else {
      place(global, Space::constant, size, alignment,
            pointer_field(module_, global.getInitializer()));
    }
    global.eraseFromParent();
  }

  void lower(llvm::Function& function) {
    std::vector<llvm::AllocaInst*> registers;
    std::vector<llvm::AllocaInst*> arrays;
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      if (auto* alloca = llvm::dyn_cast<llvm::AllocaInst>(&instruction)) {
        require(alloca->isStaticAlloca(), CUDA_ERROR_INVALID_PTX,
                "a dynamic alloca is not simulated");
        (llvm::isAllocaPromotable(alloca) ? registers : arrays).push_back(alloca);
      }
    }
    if (!registers.empty()) {
      llvm::DominatorTree dominators(function);
      llvm::PromoteMemToReg(registers, dominators);
    }
    for (llvm::AllocaInst* alloca : arrays) {
      place(*alloca, Space::local, *alloca->getAllocationSize(module_.getDataLayout()),
            alloca->getAlign(), integer_field(module_, 0));
      alloca->eraseFromParent();
    }
  }

  std::vector<llvm::Constant*> take_variables() { return std::move(variables_); }

 private:
  void place(llvm::Value& variable, Space space, std::uint64_t size, llvm::Align alignment,
             llvm::Constant* contents) {
    llvm::Constant* address = integer_field(
        module_, object_address(kFirstVariableWindow + variables_.size(), alignment.value()));
    variable.replaceAllUsesWith(llvm::ConstantExpr::getIntToPtr(address, variable.getType()));
    variables_.push_back(
        llvm::ConstantStruct::getAnon({text_field(module_, variable.getName()),
                                       integer_field(module_, static_cast<std::uint64_t>(space)),
                                       address, integer_field(module_, size), contents}));
  }

  llvm::Module& module_;
  std::vector<llvm::Constant*> variables_;
  std::uint64_t shared_bytes_ = 0;
};

}  // namespace

std::vector<llvm::Constant*> lower_variables(llvm::Module& module) {
  VariableLowering lowering(module);
  // Collected first, because lowering adds globals.
  const auto globals = llvm::to_vector(llvm::make_pointer_range(module.globals()));
  for (llvm::GlobalVariable* global : globals) lowering.lower(*global);
  for (llvm::Function& function : module) lowering.lower(function);
  return lowering.take_variables();
}

}  // namespace gradatim::simulated_gpu

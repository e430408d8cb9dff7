#include "compiler/lower_operations.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include "device/failure.h"
#include "kernel/abi.h"

namespace gradatim::simulated_gpu {
namespace {

class OperationLowering {
 public:
  explicit OperationLowering(llvm::Module& module)
      : module_(module), builder_(module.getContext()) {}

  void lower(llvm::Instruction& instruction) {
    builder_.SetInsertPoint(&instruction);
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction)) {
      check_access(*load, load->getType(), AccessKind::load);
    } else if (auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction)) {
      check_access(*store, store->getValueOperand()->getType(), AccessKind::store);
    } else if (auto* swap = llvm::dyn_cast<llvm::AtomicCmpXchgInst>(&instruction)) {
      check_access(*swap, swap->getNewValOperand()->getType(), AccessKind::atomic);
    } else if (auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&instruction)) {
      require(update->getType()->isIntegerTy(), CUDA_ERROR_INVALID_PTX,
              "a floating-point atomic makes results vary from run to run");
      check_access(*update, update->getType(), AccessKind::atomic);
    } else if (auto* memory = llvm::dyn_cast<llvm::MemIntrinsic>(&instruction)) {
      lower_memory_intrinsic(*memory);
    } else if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) {
      lower_call(*call);
    } else if (instruction.getOpcode() == llvm::Instruction::FRem) {
      lower_remainder(instruction);
    }
  }

 private:
  llvm::Value* call_runtime(const char* name, llvm::Type* result,
                            llvm::ArrayRef<llvm::Value*> arguments) {
    llvm::SmallVector<llvm::Type*> types;
    for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
    llvm::FunctionType* type = llvm::FunctionType::get(result, types, /*isVarArg=*/false);
    return builder_.CreateCall(module_.getOrInsertFunction(name, type), arguments);
  }

  static void replace(llvm::Instruction& instruction, llvm::Value* with) {
    instruction.replaceAllUsesWith(with);
    instruction.eraseFromParent();
  }

  llvm::Value* translate(llvm::Value* pointer, llvm::Value* bytes, llvm::MaybeAlign alignment,
                         AccessKind kind) {
    llvm::Type* i64 = builder_.getInt64Ty();
    return call_runtime(runtime::kTranslate, builder_.getPtrTy(),
                        {builder_.CreatePtrToInt(pointer, i64), builder_.CreateZExt(bytes, i64),
                         builder_.getInt64(alignment.valueOrOne().value()),
                         builder_.getInt32(static_cast<std::uint32_t>(kind))});
  }

  template <typename Instruction>
  void check_access(Instruction& access, llvm::Type* type, AccessKind kind) {
    llvm::Value* bytes = builder_.getInt64(module_.getDataLayout().getTypeStoreSize(type));
    access.setOperand(Instruction::getPointerOperandIndex(),
                      translate(access.getPointerOperand(), bytes, access.getAlign(), kind));
    // The host's copy has only malloc's alignment, which is enough for an atomic.
    if (!access.isAtomic()) access.setAlignment(llvm::Align(1));
    access.dropUnknownNonDebugMetadata();
  }

  void lower_memory_intrinsic(llvm::MemIntrinsic& call) {
    llvm::Value* bytes = call.getLength();
    llvm::Value* to = translate(call.getRawDest(), bytes, call.getDestAlign(), AccessKind::store);
    if (const auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(&call)) {
      llvm::Value* from =
          translate(copy->getRawSource(), bytes, copy->getSourceAlign(), AccessKind::load);
      builder_.CreateMemMove(to, {}, from, {}, bytes);
    } else {
      builder_.CreateMemSet(to, llvm::cast<llvm::MemSetInst>(call).getValue(), bytes, {});
    }
    call.eraseFromParent();
  }

  // NVPTX computes x - trunc(x / y) y, which is not C's exact fmod when the quotient is large.
  void lower_remainder(llvm::Instruction& remainder) {
    llvm::Value* x = remainder.getOperand(0);
    llvm::Value* y = remainder.getOperand(1);
    llvm::Value* quotient =
        builder_.CreateUnaryIntrinsic(llvm::Intrinsic::trunc, builder_.CreateFDiv(x, y));
    llvm::Value* rest = builder_.CreateFMA(builder_.CreateFNeg(quotient), y, x);
    replace(remainder, builder_.CreateSelect(builder_.createIsFPClass(y, llvm::fcInf), x, rest));
  }

  void lower_register(llvm::CallBase& call, SpecialRegister which) {
    replace(call, call_runtime(runtime::kReadRegister, call.getType(),
                               {builder_.getInt32(static_cast<std::uint32_t>(which))}));
  }

  void lower_synchronization(llvm::CallBase& call, const char* name) {
    llvm::SmallVector<llvm::Value*> arguments{builder_.getInt32(sites_++)};
    llvm::append_range(arguments, call.args());
    replace(call, call_runtime(name, call.getType(), arguments));
  }

  void lower_call(llvm::CallBase& call) {
    const llvm::Function* callee = call.getCalledFunction();
    require(callee != nullptr, CUDA_ERROR_INVALID_PTX,
            "inline assembly and indirect calls are not simulated");
    switch (callee->getIntrinsicID()) {
      using namespace llvm::Intrinsic;
      using enum SpecialRegister;
      case nvvm_read_ptx_sreg_tid_x: return lower_register(call, tid_x);
      case nvvm_read_ptx_sreg_ntid_x: return lower_register(call, ntid_x);
      case nvvm_read_ptx_sreg_ctaid_x: return lower_register(call, ctaid_x);
      case nvvm_read_ptx_sreg_ctaid_y: return lower_register(call, ctaid_y);
      case nvvm_read_ptx_sreg_nctaid_x: return lower_register(call, nctaid_x);
      case nvvm_read_ptx_sreg_nctaid_y: return lower_register(call, nctaid_y);
      case nvvm_barrier_cta_sync_aligned_all:
        return lower_synchronization(call, runtime::kBlockBarrier);
      case nvvm_bar_warp_sync: return lower_synchronization(call, runtime::kWarpBarrier);
      case nvvm_shfl_sync_bfly_i32: return lower_synchronization(call, runtime::kShuffleButterfly);
      case trap: return replace(call, call_runtime(runtime::kTrap, call.getType(), {}));
      case fmuladd:
        return replace(call, builder_.CreateFMA(call.getArgOperand(0), call.getArgOperand(1),
                                                call.getArgOperand(2)));
      // Hints, which the host's code does without.
      case assume:
      case experimental_noalias_scope_decl:
      case lifetime_start:
      case lifetime_end: call.eraseFromParent(); return;
      default: return keep_call(call, *callee);
    }
  }

  // Helper functions, and generic intrinsics that only compute, mean the same on the host.
  static void keep_call(llvm::CallBase& call, const llvm::Function& callee) {
    const bool computes = callee.getIntrinsicID() != llvm::Intrinsic::not_intrinsic &&
                          !callee.isTargetIntrinsic() && callee.doesNotAccessMemory();
    require(computes || !callee.isDeclaration(), CUDA_ERROR_INVALID_PTX, "{} is not simulated",
            callee.getName().str());
    require(!call.hasByValArgument(), CUDA_ERROR_INVALID_PTX, "byval arguments are not simulated");
    call.setCallingConv(llvm::CallingConv::C);
    call.setAttributes(call.getAttributes().removeFnAttributes(call.getContext()));
  }

  llvm::Module& module_;
  llvm::IRBuilder<> builder_;
  std::uint32_t sites_ = 0;
};

}  // namespace

void lower_operations(llvm::Module& module) {
  // Collected first, because lowering adds and erases instructions.
  std::vector<llvm::Instruction*> instructions;
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      instructions.push_back(&instruction);
    }
  }
  OperationLowering lowering(module);
  for (llvm::Instruction* instruction : instructions) lowering.lower(*instruction);
}

}  // namespace gradatim::simulated_gpu

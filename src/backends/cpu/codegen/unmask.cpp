#include "backends/cpu/codegen/unmask.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include <bit>

namespace gradatim::cpu {
namespace {

// An access takes an instruction for each power of two in its count of lanes.
constexpr int kMostLoads = 2;
constexpr int kMostStores = 3;

unsigned width_of(const llvm::Value* vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

// 0 unless the mask is a constant, and true in its first lanes alone.
unsigned count_first_lanes(llvm::Value* mask) {
  const auto* lanes = llvm::dyn_cast<llvm::Constant>(mask);
  unsigned count = 0;
  for (unsigned i = 0; lanes != nullptr && i < width_of(mask); ++i) {
    const llvm::Constant* lane = lanes->getAggregateElement(i);
    if (lane != nullptr && lane->isNullValue()) continue;
    if (lane == nullptr || !lane->isOneValue() || count++ != i) return 0;
  }
  return count;
}

void unmask_load(llvm::IntrinsicInst& load) {
  llvm::Value* mask = load.getArgOperand(load.arg_size() - 2);
  const unsigned count = count_first_lanes(mask);
  if (count == 0 || std::popcount(count) > kMostLoads) return;
  llvm::IRBuilder<> out(&load);
  auto* type = llvm::FixedVectorType::get(load.getType()->getScalarType(), count);
  llvm::Value* part = out.CreateAlignedLoad(type, load.getArgOperand(0), llvm::Align(1));
  llvm::Value* wide =
      out.CreateShuffleVector(part, llvm::createSequentialMask(0, count, width_of(mask) - count));
  load.replaceAllUsesWith(out.CreateSelect(mask, wide, load.getArgOperand(load.arg_size() - 1)));
  load.eraseFromParent();
}

void unmask_store(llvm::IntrinsicInst& store) {
  const unsigned count = count_first_lanes(store.getArgOperand(store.arg_size() - 1));
  if (count == 0 || std::popcount(count) > kMostStores) return;
  llvm::IRBuilder<> out(&store);
  llvm::Value* part =
      out.CreateShuffleVector(store.getArgOperand(0), llvm::createSequentialMask(0, count, 0));
  out.CreateAlignedStore(part, store.getArgOperand(1), llvm::Align(1));
  store.eraseFromParent();
}

}  // namespace

void unmask_short_accesses(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(instructions(function))) {
      auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (call == nullptr) continue;
      if (call->getIntrinsicID() == llvm::Intrinsic::masked_load) {
        unmask_load(*call);
      } else if (call->getIntrinsicID() == llvm::Intrinsic::masked_store) {
        unmask_store(*call);
      }
    }
  }
}

}  // namespace gradatim::cpu

// Functions, loops and variables on top of LLVM's builder.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <span>
#include <string>

namespace gradatim::codegen {

// Writes one function that returns nothing.
class Emitter : public llvm::IRBuilder<> {
 public:
  enum class Parameter : std::uint8_t { integer, pointer };

  Emitter(llvm::Module& module, const std::string& name, std::span<const Parameter> parameters)
      : IRBuilder(module.getContext()) {
    std::vector<llvm::Type*> types;
    for (const Parameter parameter : parameters) {
      types.push_back(parameter == Parameter::pointer ? static_cast<llvm::Type*>(getPtrTy())
                                                      : getInt64Ty());
    }
    function_ = llvm::Function::Create(llvm::FunctionType::get(getVoidTy(), types, false),
                                       llvm::Function::ExternalLinkage, name, module);
    SetInsertPoint(new_block());
  }

  llvm::Function* function() const { return function_; }
  llvm::Value* argument(unsigned index) const { return function_->getArg(index); }

  // A place that LLVM turns into a register.
  llvm::AllocaInst* variable(llvm::Value* initial) {
    llvm::AllocaInst* place = allocate(initial->getType());
    CreateStore(initial, place);
    return place;
  }
  // The same for several integers in a row.
  llvm::AllocaInst* array(const std::vector<llvm::Value*>& integers) {
    llvm::AllocaInst* place = allocate(llvm::ArrayType::get(getInt64Ty(), integers.size()));
    for (std::size_t i = 0; i < integers.size(); ++i) {
      CreateStore(integers[i], CreateConstGEP1_64(getInt64Ty(), place, i));
    }
    return place;
  }
  llvm::Value* read(llvm::AllocaInst* place) {
    return CreateLoad(place->getAllocatedType(), place);
  }

  // for (i = 0; i < end; i += step) body(i)
  void loop(llvm::Value* end, std::int64_t step, llvm::function_ref<void(llvm::Value*)> body) {
    when(CreateICmpSGT(end, getInt64(0)), [&] {
      llvm::AllocaInst* counter = variable(getInt64(0));
      llvm::BasicBlock* start = new_block();
      llvm::BasicBlock* done = new_block();
      CreateBr(start);
      SetInsertPoint(start);
      llvm::Value* index = read(counter);
      body(index);
      llvm::Value* next = CreateNSWAdd(index, getInt64(step));
      CreateStore(next, counter);
      CreateCondBr(CreateICmpSLT(next, end), start, done);
      SetInsertPoint(done);
    });
  }

  void while_loop(llvm::function_ref<llvm::Value*()> condition, llvm::function_ref<void()> body) {
    llvm::BasicBlock* start = new_block();
    CreateBr(start);
    SetInsertPoint(start);
    when(condition(), [&] {
      body();
      CreateBr(start);
      SetInsertPoint(new_block());
    });
  }

  void when(llvm::Value* condition, llvm::function_ref<void()> body) {
    llvm::BasicBlock* then = new_block();
    llvm::BasicBlock* done = new_block();
    CreateCondBr(condition, then, done);
    SetInsertPoint(then);
    body();
    CreateBr(done);
    SetInsertPoint(done);
  }

  // 0, 1, ..., width - 1.
  llvm::Value* lane_numbers(llvm::Type* element, int width) {
    return CreateStepVector(llvm::FixedVectorType::get(element, width));
  }

  // True in the first `count` lanes. The count is small, and may be negative.
  llvm::Value* first_lanes(llvm::Value* count, int width) {
    return CreateICmpSLT(lane_numbers(getInt32Ty(), width),
                         CreateVectorSplat(width, CreateTrunc(count, getInt32Ty())));
  }

  // Neighbouring elements, at any alignment. Without a mask, all the lanes.
  llvm::Value* load_lanes(llvm::Type* type, llvm::Value* pointer, llvm::Value* mask) {
    if (mask == nullptr) return CreateAlignedLoad(type, pointer, llvm::Align(1));
    return CreateMaskedLoad(type, pointer, llvm::Align(1), mask,
                            llvm::Constant::getNullValue(type));
  }
  void store_lanes(llvm::Value* value, llvm::Value* pointer, llvm::Value* mask) {
    if (mask == nullptr) {
      CreateAlignedStore(value, pointer, llvm::Align(1));
    } else {
      CreateMaskedStore(value, pointer, llvm::Align(1), mask);
    }
  }

  // For reading data, into every level of the cache.
  void prefetch(llvm::Value* pointer) {
    CreateIntrinsic(llvm::Intrinsic::prefetch, {getPtrTy()},
                    {pointer, getInt32(0), getInt32(3), getInt32(1)});
  }

 private:
  llvm::AllocaInst* allocate(llvm::Type* type) {
    llvm::BasicBlock& entry = function_->getEntryBlock();
    return IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  }
  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(getContext(), "", function_); }

  llvm::Function* function_;
};

}  // namespace gradatim::codegen

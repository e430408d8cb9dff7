// What every kernel for a GPU needs: its threads, their exchanges, and the status.
#pragma once

#include <functional>

#include "backends/cuda/codegen/tiling.h"
#include "codegen/emitter.h"

namespace gradatim::cuda {

class GpuEmitter : public codegen::Emitter {
 public:
  // The status comes before `parameters`.
  GpuEmitter(llvm::Module& module, const std::string& name, std::vector<Parameter> parameters,
             int threads_per_block);

  // What stands for a launch while one kernel's code is written into another.
  struct Inlined {
    std::vector<llvm::Value*> arguments;
    // The thread of the grid whose work this one does. It is less than `threads`.
    llvm::Value* thread;
    std::int64_t threads;
    // May give what lies at an offset from an argument, and so spare the load. Otherwise null.
    std::function<llvm::Value*(unsigned argument, llvm::Type*, llvm::Value* offset)> preloaded;
  };
  // In `code`, a thread that returns goes on after it. It may have no barrier.
  void emit_inlined(const Inlined& launch, llvm::function_ref<void()> code);

  // Counted after the status.
  llvm::Value* parameter(unsigned index) const {
    return inlined_ != nullptr ? inlined_->arguments[index] : argument(index + 1);
  }
  // Null unless Inlined::preloaded has the value. Any thread must be able to read there.
  llvm::Value* preloaded(unsigned parameter, llvm::Type* type, llvm::Value* offset) const {
    return inlined_ != nullptr ? inlined_->preloaded(parameter, type, offset) : nullptr;
  }
  llvm::Value* status() const { return argument(0); }

  // Numbers of threads are i64.
  llvm::Value* thread_in_block();
  llvm::Value* block_in_grid();
  llvm::Value* thread_in_grid();
  llvm::Value* place_in_batch();

  llvm::Value* number(std::int64_t value) { return getInt64(value); }
  llvm::Value* times(llvm::Value* x, std::int64_t factor) { return CreateMul(x, number(factor)); }
  // The quotient and the remainder of an `x` that is at least 0 and less than `bound`.
  std::pair<llvm::Value*, llvm::Value*> divide(llvm::Value* x, std::int64_t divisor,
                                               std::int64_t bound);
  // For each of `tensors` tensors, its distance from the loops' first iteration to number `index`.
  std::vector<llvm::Value*> offsets(const Loops& loops, llvm::Value* index, std::size_t tensors);
  // By binary search, the first place from `begin` to `end` at which `holds` is false, or `end`.
  llvm::Value* partition_point(llvm::Value* begin, llvm::Value* end,
                               llvm::function_ref<llvm::Value*(llvm::Value* place)> holds);

  void return_if(llvm::Value* condition);
  // Ends the threads from `count` on.
  llvm::Value* thread_below(std::int64_t count);
  void return_if_failed();
  // Unless `failure` is 0 or another command has failed. `index` may be null.
  void report_failure(llvm::Value* failure, llvm::Value* index);

  // Both are aligned to the size of the whole value.
  llvm::Value* load(llvm::Type* type, llvm::Value* address);
  void store(llvm::Value* value, llvm::Value* address);

  // The scalar of the lane whose number differs by xor with `distance`. All the warp must call it.
  llvm::Value* shuffle(llvm::Value* value, int distance);
  void sync_warp();
  void sync_block();
  llvm::Value* shared_array(llvm::Type* element, int count);

 private:
  llvm::Value* special_register(llvm::Intrinsic::ID which);

  int threads_per_block_;
  const Inlined* inlined_ = nullptr;
  // Where a return from the inlined code goes.
  llvm::BasicBlock* after_inlined_ = nullptr;
};

}  // namespace gradatim::cuda

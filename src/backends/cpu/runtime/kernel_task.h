// Runs a generated loop kernel over tensors of any rank.
#pragma once

#include "backends/cpu/runtime/task.h"
#include "lowering/kernel.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

// Threads that share a vectorized loop get whole vectors and whole cache lines.
constexpr std::int64_t kVectorGrain = 64;

// Two nested loops. Each array has an entry for each tensor, and strides are in bytes.
using LoopKernel = void(std::int64_t outer, std::int64_t inner, const std::intptr_t* addresses,
                        const std::int64_t* outer_strides, const std::int64_t* inner_strides);

struct KernelCall {
  KernelId kernel;
  std::vector<Address> tensors;
  // The kernel runs the two innermost loops; the task runs those around them.
  Loops batch;
  Loop outer;
  Loop inner;
  // If the kernel reduces the inner loop, one thread must run all of it.
  bool reduces = false;
  bool vectors_on_outer = false;
  // Of its arithmetic for one element, where copying an element costs 1.
  int op_cost = 0;

  // The outer loop is shared out in blocks of this many iterations.
  std::int64_t block_size() const { return vectors_on_outer ? kVectorGrain : 1; }
  // In all the batches together.
  std::int64_t blocks() const;
};

int op_cost_of(const lowering::Kernel& kernel);

class KernelTask final : public Task {
 public:
  KernelTask(KernelCall call, int threads);

  int parts() const override { return parts_; }
  std::int64_t scratch_bytes() const override;
  void run(const Frame& frame, int part) const override;

 private:
  void call(const Frame& frame, std::int64_t batch, Range outer, Range inner) const;

  KernelCall call_;
  std::int64_t blocks_per_batch_;
  // Where blocks are few, the inner loop of each is cut into pieces.
  std::int64_t pieces_per_block_ = 1;
  std::int64_t pieces_;
  int parts_;
};

}  // namespace gradatim::cpu

#include "backends/cpu/runtime/kernel_task.h"

#include <algorithm>

namespace gradatim::cpu {
namespace {

// With fewer rows than this for each thread, whole rows would share out unevenly.
constexpr std::int64_t kRowsPerThread = 4;

}  // namespace

KernelTask::KernelTask(KernelCall call, int threads)
    : call_(std::move(call)),
      block_(call_.vectors_on_outer ? kVectorGrain : 1),
      blocks_per_batch_(ceil_div(call_.outer.extent, block_)),
      blocks_(iterations(call_.batch) * blocks_per_batch_),
      splits_inner_(!call_.reduces && blocks_ < kRowsPerThread * threads),
      parts_(count_parts(iterations(call_.batch) * call_.outer.extent * call_.inner.extent,
                         splits_inner_ ? ceil_div(call_.inner.extent, kVectorGrain) : blocks_,
                         threads)) {}

std::int64_t KernelTask::scratch_bytes() const {
  return static_cast<std::int64_t>(call_.tensors.size() * sizeof(std::intptr_t));
}

void KernelTask::run(const Frame& frame, int part) const {
  const Range blocks = splits_inner_ ? Range{0, blocks_} : share(blocks_, parts_, part);
  const Range inner = splits_inner_ ? share(call_.inner.extent, parts_, part, kVectorGrain)
                                    : Range{0, call_.inner.extent};
  for (std::int64_t block = blocks.begin; block < blocks.end;) {
    const std::int64_t first = block % blocks_per_batch_;
    const std::int64_t count = std::min(blocks_per_batch_ - first, blocks.end - block);
    call(frame, block / blocks_per_batch_,
         {first * block_, std::min(call_.outer.extent, (first + count) * block_)}, inner);
    block += count;
  }
}

void KernelTask::call(const Frame& frame, std::int64_t batch, Range outer, Range inner) const {
  const std::span addresses(reinterpret_cast<std::intptr_t*>(frame.scratch), call_.tensors.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    addresses[i] = frame.number(call_.tensors[i]) + outer.begin * call_.outer.strides[i] +
                   inner.begin * call_.inner.strides[i];
  }
  advance(call_.batch, batch, addresses);
  frame.kernel<LoopKernel>(call_.kernel)(outer.size(), inner.size(), addresses.data(),
                                         call_.outer.strides.data(), call_.inner.strides.data());
}

}  // namespace gradatim::cpu

#include "backends/cpu/runtime/kernel_task.h"

#include <algorithm>

namespace gradatim::cpu {
namespace {

// With fewer rows than this for each thread, whole rows would share out unevenly.
constexpr std::int64_t kRowsPerThread = 8;

// In additions, of which so many take as long as copying an element.
constexpr int kAdditionsPerCopy = 8;

int weight_of(ir::OpKind kind) {
  using enum ir::OpKind;
  if (kind == sin || kind == cos || kind == pow || kind == atan2 || kind == random) return 40;
  return (kind >= sqrt && kind <= sigmoid) || kind == div ? 8 : 1;
}

// Of one element. A copy streams through two tensors.
std::int64_t cost_of(const KernelCall& call) {
  const Strides& strides = call.vectors_on_outer ? call.outer.strides : call.inner.strides;
  const std::int64_t streams = std::ssize(strides) - std::ranges::count(strides, 0);
  return std::max<std::int64_t>({1, streams / 2, call.op_cost});
}

}  // namespace

int op_cost_of(const lowering::Kernel& kernel) {
  int additions = 0;
  for (const lowering::Kernel::Node& node : kernel.nodes()) {
    if (node.role == lowering::Kernel::Role::op && !node.per_row) additions += weight_of(node.kind);
  }
  return additions / kAdditionsPerCopy;
}

std::int64_t KernelCall::blocks() const {
  return iterations(batch) * ceil_div(outer.extent, block_size());
}

KernelTask::KernelTask(KernelCall call, int threads)
    : call_(std::move(call)), blocks_per_batch_(ceil_div(call_.outer.extent, call_.block_size())) {
  const std::int64_t blocks = call_.blocks();
  if (!call_.reduces && threads > 1 && blocks < kRowsPerThread * threads)
    pieces_per_block_ = std::max<std::int64_t>(1, ceil_div(call_.inner.extent, kVectorGrain));
  pieces_ = blocks * pieces_per_block_;
  const std::int64_t elements = iterations(call_.batch) * call_.outer.extent * call_.inner.extent;
  parts_ = count_fine_parts(elements * cost_of(call_), pieces_, threads);
}

std::int64_t KernelTask::scratch_bytes() const {
  return static_cast<std::int64_t>(call_.tensors.size() * sizeof(std::intptr_t));
}

// A part is a run of pieces: the end of one block, some whole blocks, and the start of another.
void KernelTask::run(const Frame& frame, int part) const {
  const Range pieces = parts_ == 1 ? Range{0, pieces_} : share(pieces_, parts_, part);
  const std::int64_t size = call_.block_size();
  for (std::int64_t piece = pieces.begin; piece < pieces.end;) {
    const std::int64_t block = piece / pieces_per_block_;
    const std::int64_t skipped = piece % pieces_per_block_;
    const std::int64_t first = block % blocks_per_batch_;
    const std::int64_t taken = std::min(pieces_per_block_ - skipped, pieces.end - piece);
    Range inner{0, call_.inner.extent};
    std::int64_t count = 1;
    if (taken == pieces_per_block_) {
      count = std::min(blocks_per_batch_ - first, (pieces.end - piece) / pieces_per_block_);
    } else {
      inner = {skipped * kVectorGrain, std::min(inner.end, (skipped + taken) * kVectorGrain)};
    }
    call(frame, block / blocks_per_batch_,
         {first * size, std::min(call_.outer.extent, (first + count) * size)}, inner);
    piece += count * taken;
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

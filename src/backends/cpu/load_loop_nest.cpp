#include <algorithm>
#include <array>
#include <tuple>

#include "backends/cpu/codegen/loop_kernel.h"
#include "backends/cpu/load.h"
#include "backends/cpu/runtime/kernel_task.h"
#include "base/shape.h"

namespace gradatim::cpu {
namespace {

// A call that does less than this mostly sets itself up.
constexpr std::int64_t kSmallCall = 256;

// How many of the tensors that move along both loops have neighbouring elements along the first.
int count_dense(const Loop& loop, const Loop& other, std::span<const View> tensors) {
  int count = 0;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (loop.strides[i] == tensors[i].element_bytes() && other.strides[i] != 0) ++count;
  }
  return count;
}

// A short loop that runs many times is worth a kernel of its own. Threads never share one.
ShortLoop short_loop_of(const KernelCall& call, const Target& target) {
  const auto& [vectorized, other] =
      call.vectors_on_outer ? std::tie(call.outer, call.inner) : std::tie(call.inner, call.outer);
  if (vectorized.extent <= 1 || vectorized.extent > kVectorGrain || other.extent < kVectorGrain)
    return {};
  return {.tail = static_cast<int>(vectorized.extent % target.lanes),
          .vectors = call.vectors_on_outer
                         ? static_cast<int>(ceil_div(vectorized.extent, target.lanes))
                         : 0};
}

}  // namespace

KernelCall choose_loops(const lowering::LoopNest& nest) {
  const std::vector<View>& tensors = nest.tensors;
  KernelCall call{.batch = loops_over(nest.shape, tensors), .reduces = nest.axis.has_value()};
  if (nest.axis) {
    call.inner = call.batch[*nest.axis];
    call.batch.erase(call.batch.begin() + *nest.axis);
  }
  call.batch = coalesce(call.batch);
  if (!nest.axis) call.inner = take_innermost(call.batch, tensors.size());

  if (nest.axis && !call.batch.empty()) {
    const Loop& last = call.batch.back();
    call.vectors_on_outer =
        count_dense(last, call.inner, tensors) > count_dense(call.inner, last, tensors);
  }
  if (!call.vectors_on_outer && !call.batch.empty() &&
      call.batch.back().extent * call.inner.extent < kSmallCall) {
    const auto longest = std::ranges::max_element(call.batch, {}, &Loop::extent);
    std::rotate(longest, longest + 1, call.batch.end());
  }
  call.outer = take_innermost(call.batch, tensors.size());
  return call;
}

void load(Loader& loader, Command& command, const lowering::LoopNest& nest) {
  KernelCall call = choose_loops(nest);
  const Vectors vectors = call.vectors_on_outer    ? Vectors::outer
                          : call.inner.extent == 1 ? Vectors::none
                                                   : Vectors::inner;
  const Loop& vectorized = call.vectors_on_outer ? call.outer : call.inner;
  KernelSource source = loop_kernel_source(nest.kernel, vectors, vectorized.strides, loader.target,
                                           short_loop_of(call, loader.target));
  for (const View& view : nest.tensors) call.tensors.push_back(view.address);
  if (loader.setting.is_native) {
    loader.inline_calls.push_back(
        {std::move(source),
         call.tensors,
         call.batch,
         {call.outer.extent, call.inner.extent, InlineCall::AllAddresses{}, call.outer.strides,
          call.inner.strides},
         numel(nest.shape)});
    return;
  }
  call.kernel = loader.kernels.add(std::move(source));
  call.op_cost = op_cost_of(nest.kernel);
  command.name += " (kernel " + std::to_string(call.kernel) + ")";
  loader.tasks.push_back(std::make_unique<KernelTask>(std::move(call), loader.setting.threads));
}

}  // namespace gradatim::cpu

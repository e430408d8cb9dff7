// Checkpoints: functions whose intermediate values are computed again for the gradient.
//
//   for (Block& block : blocks) x = checkpoint(block)(x);
#pragma once

#include <gradatim/invocation.h>

namespace gradatim {

// The same values. The compiler merges nothing that uses them with what uses `xs`, and starts
// nothing that uses them until all of `xs` are computed. Gradients pass through.
std::vector<Tensor> optimization_barrier(const std::vector<Tensor>& xs,
                                         Site site = Site::current());

namespace detail {
// Leaves the result in `invocation`.
void call_checkpointed(Invocation& invocation, Site site);
}  // namespace detail

// `function`, which saves only its inputs for the gradient. It may do all that other code may. A
// function or module that has a name is held by reference.
template <class Function>
auto checkpoint(Function&& function, Site site = Site::current()) {
  return [held = std::tuple<Function>(std::forward<Function>(function)),
          site]<class... Args>(Args&&... args) {
    auto& callee = std::get<0>(held);
    detail::InvocationOf<std::remove_reference_t<decltype(callee)>, Args...> call(
        callee, std::forward<Args>(args)...);
    detail::call_checkpointed(call, site);
    return call.take_result();
  };
}

}  // namespace gradatim

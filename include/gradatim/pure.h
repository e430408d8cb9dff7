// Pure functions, which are recorded once and reused.
//
//   const auto block = assume_pure([](const Tensor& x, const Tensor& w) { return tanh(x * w); });
//   for (const Tensor& w : weights) x = block(x, w);
#pragma once

#include <gradatim/invocation.h>

namespace gradatim {

namespace detail {

struct PureCallee {
  // Callees share recordings only if both of these are equal.
  const std::type_info& type;
  std::uint64_t identity = 0;
  // Errors name a module by its class, and a function by the line that made it.
  bool is_module = false;
  Site site;
};

// Leaves the result in `invocation`.
void call_pure(const PureCallee& callee, Invocation& invocation);

std::uint64_t new_identity();

}  // namespace detail

template <class Function>
class PureFunction {
 public:
  PureFunction(Function function, Site site) : function_(std::move(function)), site_(site) {
    // Two closures of one type may have captured different numbers.
    if constexpr (std::is_pointer_v<Function>) {
      identity_ = reinterpret_cast<std::uintptr_t>(function_);
    } else if constexpr (!std::is_empty_v<Function>) {
      identity_ = detail::new_identity();
    }
  }

  template <class... Args>
  auto operator()(Args&&... args) const {
    detail::InvocationOf<const Function, Args...> call(function_, std::forward<Args>(args)...);
    detail::call_pure({.type = typeid(Function), .identity = identity_, .site = site_}, call);
    return call.take_result();
  }

 private:
  Function function_;
  Site site_;
  std::uint64_t identity_ = 0;
};

// `function`, recorded once for each signature. It may use its arguments and draw random numbers.
// Writing state, reading a value or using any other tensor is an error.
template <class Function>
PureFunction<Function> assume_pure(Function function, Site site = Site::current()) {
  return {std::move(function), site};
}

}  // namespace gradatim

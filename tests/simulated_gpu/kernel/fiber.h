#pragma once

#include <boost/context/continuation.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstddef>
#include <utility>

namespace gradatim::simulated_gpu {

// Runs a function on a stack of its own, once more each time that it is resumed after returning.
// Destroying a fiber would unwind its stack, which a kernel's frames do not allow.
class Fiber {
 public:
  explicit Fiber(void (*body)())
      : self_(boost::context::callcc(std::allocator_arg,
                                     boost::context::protected_fixedsize_stack(kStackBytes),
                                     [this, body](Continuation&& caller) -> Continuation {
                                       caller_ = std::move(caller);
                                       while (true) {
                                         suspend();
                                         body();
                                       }
                                     })) {}
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = delete;

  void resume() { self_ = std::move(self_).resume(); }
  void suspend() { caller_ = std::move(caller_).resume(); }

 private:
  // Any thread may resume it. Boost's own `fiber` would go on using the exception state of the
  // first.
  using Continuation = boost::context::continuation;

  static constexpr std::size_t kStackBytes = 512 << 10;

  Continuation caller_;
  Continuation self_;
};

}  // namespace gradatim::simulated_gpu

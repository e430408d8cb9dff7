#pragma once

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstddef>
#include <utility>

namespace gradatim::simulated_gpu {

// Runs a function on a stack of its own, once more each time that it is resumed after returning.
// Destroying a fiber would unwind its stack, which a kernel's frames do not allow.
class Fiber {
 public:
  explicit Fiber(void (*body)())
      : self_(std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
              [this, body](boost::context::fiber&& caller) -> boost::context::fiber {
                caller_ = std::move(caller);
                while (true) {
                  body();
                  suspend();
                }
              }) {}
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = delete;

  void resume() { self_ = std::move(self_).resume(); }
  void suspend() { caller_ = std::move(caller_).resume(); }

 private:
  static constexpr std::size_t kStackBytes = 512 << 10;

  boost::context::fiber self_;
  boost::context::fiber caller_;
};

}  // namespace gradatim::simulated_gpu

// A scan as one generated function. Every extent and stride of its kernels is a constant, so they
// lose their remainders and their set-up; only the length and the addresses are arguments.
#pragma once

#include <variant>

#include "backends/cpu/codegen/jit.h"
#include "lowering/address.h"
#include "lowering/loops.h"

namespace gradatim::cpu {

// A kernel that the loop's step calls, inside loops of its own.
struct InlineCall {
  // The address of one tensor, or an array with those of all.
  struct Pointer {
    std::size_t tensor;
  };
  struct AllAddresses {};
  using Argument = std::variant<std::int64_t, Strides, Pointer, AllAddresses>;

  KernelSource kernel;
  std::vector<lowering::Address> tensors;
  lowering::Loops loops;
  std::vector<Argument> arguments;
  // How many elements it computes.
  std::int64_t size = 0;
};

// A NativeLoop, whose step makes these calls in order.
KernelSource native_loop_source(std::vector<InlineCall> calls);

}  // namespace gradatim::cpu

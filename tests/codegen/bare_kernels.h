// Kernels of one op with nothing around it, to test the JIT and pointwise code by themselves.
#pragma once

#include <gtest/gtest.h>

#include "backends/cpu/codegen/jit.h"
#include "ir/op.h"

namespace gradatim::cpu {

using namespace codegen;

struct BareOp {
  // A pointwise op, or random, whose first operand holds the key and the second the indices.
  ir::OpKind kind;
  DType from;
  DType to;
};

// Takes `width` elements at a time; 1 means scalars.
KernelSource bare_kernel(BareOp op, int width);

// Runs that kernel. Each array must have room for `count` rounded up to the width.
void run_bare(BareOp op, int width, const Target& target, const std::vector<const void*>& operands,
              void* result, std::size_t count);

// The results of `op` in full vectors. Bools are bytes, and 16-bit floats their bits.
template <class Result, class Element>
std::vector<Result> map(BareOp op, const Target& target,
                        std::vector<std::vector<Element>> operands) {
  const std::size_t count = operands.back().size();
  std::vector<const void*> pointers;
  for (std::vector<Element>& operand : operands) {
    operand.resize(count + target.lanes);
    pointers.push_back(operand.data());
  }
  std::vector<Result> result(count + target.lanes);
  run_bare(op, target.lanes, target, pointers, result.data(), count);
  result.resize(count);
  return result;
}

// `int kernel()`, which returns `value`.
KernelSource returning(int value);
// A function whose block never ends.
KernelSource malformed();
// A function that calls `callee`.
KernelSource calling(const std::string& callee);

// Suites derived from this run once for each target that the machine supports.
using OnEveryTarget = testing::TestWithParam<Target>;

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

}  // namespace gradatim::cpu

// How a contraction becomes matrix products, and how those are run.
#pragma once

#include "backends/cpu/codegen/target.h"
#include "backends/cpu/runtime/matmul_task.h"
#include "ir/contraction.h"
#include "lowering/commands.h"

namespace gradatim::cpu {

// A tensor, with a letter for each axis.
struct Term {
  const lowering::View* view;
  std::string_view letters;
  // Whether it is rounded to bf16 as it is read.
  bool rounds = false;

  bool has(char letter) const { return letters.find(letter) != std::string_view::npos; }
};
using Terms = std::array<Term, 3>;

// The second term supplies the axis along which the result is dense.
Terms terms_of(const lowering::Matmul& matmul, const ir::Contraction& letters);

// One matrix product takes a loop of each kind; the others go around it.
MatmulCall plan_call(const Terms& terms);

// What packing one operand would do.
struct OperandPlan {
  DType dtype;
  bool rounds;
  // The axis along which its elements are nearest.
  bool along_depth;
  // Whether the microkernel needs a packed copy, or is only quicker with one.
  bool must_pack;
  bool gains_from_packing;
};

struct MatmulPlan {
  MatmulCall call;
  // Of packed operands. It is bf16 only if the processor multiplies that.
  DType dtype;
  OperandPlan a, b;
  ProductGrid grid;
  int parts;
  // Whether it is one product, with enough work for shared packing, layers and an epilogue.
  bool is_large;
};

MatmulPlan plan_matmul(const lowering::Matmul& matmul, int threads);
// For products of up to the call's extents, which only tiles can take.
MatmulPlan plan_for_tiles(MatmulCall call, const std::array<DType, 3>& dtypes);

// The layout of a right operand with so many columns, once it is packed as `dtype`.
Panels panels_of(DType dtype, std::int64_t columns, const Target& target);

}  // namespace gradatim::cpu

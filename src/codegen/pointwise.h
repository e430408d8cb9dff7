// LLVM code for the ops that work element by element.
//
// A value is a scalar or a fixed vector of any width; the operands of one call all have the same
// width. In registers bool is i1, u8 is i8, and f16 and bf16 are their bits as i16. Nothing here
// makes a basic block or relies on fast-math.
#pragma once

#include <span>

#include "ir/op.h"

namespace llvm {
class IRBuilderBase;
class Type;
class Value;
}  // namespace llvm

namespace gradatim::codegen {

// The scalar type that holds `dtype` in a register.
llvm::Type* register_type(llvm::IRBuilderBase& builder, DType dtype);

// Any op of class pointwise. `from` is the dtype of its last operand, `to` that of its result.
llvm::Value* emit_pointwise(llvm::IRBuilderBase& builder, ir::OpKind kind, DType from, DType to,
                            std::span<llvm::Value* const> operands);

// The random op. `key` is an i64 scalar; the result has the width of `index`, which holds i64s.
llvm::Value* emit_random(llvm::IRBuilderBase& builder, DType dtype, llvm::Value* key,
                         llvm::Value* index);

}  // namespace gradatim::codegen

// LLVM code for the nodes of a kernel, wherever their elements lie. Values are as in pointwise.h.
#pragma once

#include "codegen/pointwise.h"
#include "lowering/kernel.h"

namespace gradatim::codegen {

// The scalar type that holds `dtype` in memory, and the ways between that and a register's.
llvm::Type* memory_type(llvm::IRBuilderBase& builder, DType dtype);
llvm::Value* from_memory(llvm::IRBuilderBase& builder, DType dtype, llvm::Value* value);
llvm::Value* to_memory(llvm::IRBuilderBase& builder, DType dtype, llvm::Value* value);

// A scalar in each of `width` lanes. A vector, or any value for a width of 1, stays as it is.
llvm::Value* widened(llvm::IRBuilderBase& builder, llvm::Value* value, int width);

llvm::Value* emit_literal(llvm::IRBuilderBase& builder, const lowering::Kernel::Node& node);
llvm::Value* emit_convert(llvm::IRBuilderBase& builder, llvm::Value* value, DType from, DType to);

// The running totals of a reduction, in its accumulator's dtype.
class Reducer {
 public:
  Reducer(llvm::IRBuilderBase& builder, const lowering::Kernel::Node& node)
      : builder_(builder), node_(node) {}

  // A scalar.
  llvm::Value* identity() const;
  llvm::Value* combine(llvm::Value* a, llvm::Value* b) const;
  llvm::Value* add_term(llvm::Value* total, llvm::Value* term) const;
  // Combines the lanes of a vector pairwise, in a fixed order.
  llvm::Value* across_lanes(llvm::Value* total) const;
  llvm::Value* result(llvm::Value* total) const;

 private:
  llvm::IRBuilderBase& builder_;
  const lowering::Kernel::Node& node_;
};

}  // namespace gradatim::codegen

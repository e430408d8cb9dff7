#include "codegen/nodes.h"

#include <llvm/IR/IRBuilder.h>

#include <array>

namespace gradatim::codegen {

using llvm::Value;

llvm::Type* memory_type(llvm::IRBuilderBase& builder, DType dtype) {
  return dtype == DType::boolean ? builder.getInt8Ty() : register_type(builder, dtype);
}

Value* from_memory(llvm::IRBuilderBase& builder, DType dtype, Value* value) {
  return dtype == DType::boolean ? builder.CreateIsNotNull(value) : value;
}

Value* to_memory(llvm::IRBuilderBase& builder, DType dtype, Value* value) {
  if (dtype != DType::boolean) return value;
  return builder.CreateZExt(value, value->getType()->getWithNewBitWidth(8));
}

Value* widened(llvm::IRBuilderBase& builder, Value* value, int width) {
  return width == 1 || value->getType()->isVectorTy() ? value
                                                      : builder.CreateVectorSplat(width, value);
}

Value* emit_literal(llvm::IRBuilderBase& builder, const lowering::Kernel::Node& node) {
  llvm::Type* type = register_type(builder, node.dtype);
  return is_floating(node.dtype)
             ? llvm::ConstantFP::get(type, node.literal)
             : llvm::ConstantInt::getSigned(type, static_cast<std::int64_t>(node.literal));
}

Value* emit_convert(llvm::IRBuilderBase& builder, Value* value, DType from, DType to) {
  return emit_pointwise(builder, ir::OpKind::convert, from, to, std::array{value});
}

Value* Reducer::identity() const {
  llvm::Type* type = register_type(builder_, node_.accumulator_dtype());
  if (node_.combiner() == ir::OpKind::add) return llvm::Constant::getNullValue(type);
  const bool lowest = node_.kind == ir::OpKind::reduce_max;
  if (is_floating(node_.dtype)) return llvm::ConstantFP::getInfinity(type, lowest);
  const unsigned bits = type->getIntegerBitWidth();
  if (node_.dtype == DType::boolean || node_.dtype == DType::u8) {
    return builder_.getInt(lowest ? llvm::APInt::getMinValue(bits)
                                  : llvm::APInt::getMaxValue(bits));
  }
  return builder_.getInt(lowest ? llvm::APInt::getSignedMinValue(bits)
                                : llvm::APInt::getSignedMaxValue(bits));
}

Value* Reducer::combine(Value* a, Value* b) const {
  const DType dtype = node_.accumulator_dtype();
  return emit_pointwise(builder_, node_.combiner(), dtype, dtype, std::array{a, b});
}

Value* Reducer::add_term(Value* total, Value* term) const {
  return combine(total, emit_convert(builder_, term, node_.dtype, node_.accumulator_dtype()));
}

Value* Reducer::across_lanes(Value* total) const {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(total->getType());
  if (vector == nullptr) return total;
  for (int half = static_cast<int>(vector->getNumElements()) / 2; half >= 1; half /= 2) {
    llvm::SmallVector<int> low;
    llvm::SmallVector<int> high;
    for (int lane = 0; lane < half; ++lane) {
      low.push_back(lane);
      high.push_back(half + lane);
    }
    total = combine(builder_.CreateShuffleVector(total, low),
                    builder_.CreateShuffleVector(total, high));
  }
  return builder_.CreateExtractElement(total, std::uint64_t{0});
}

Value* Reducer::result(Value* total) const {
  return emit_convert(builder_, total, node_.accumulator_dtype(), node_.dtype);
}

}  // namespace gradatim::codegen

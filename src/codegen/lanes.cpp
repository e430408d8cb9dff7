#include "codegen/lanes.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include "base/error.h"
#include "codegen/pointwise.h"

namespace gradatim::codegen {
namespace {

using llvm::CmpInst;
using llvm::Instruction;

llvm::Type* type_of(Lanes x) { return x.value()->getType(); }
llvm::Module& module_of(Lanes x) { return *x.builder().GetInsertBlock()->getModule(); }
bool is_signed(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

// The type of `x` with another element.
llvm::Type* retyped(Lanes x, DType dtype) {
  return type_of(x)->getWithNewType(register_type(x.builder(), dtype));
}

Lanes first_lanes(std::initializer_list<Operand> operands) {
  for (const Operand& operand : operands) {
    if (operand.lanes() != nullptr) return *operand.lanes();
  }
  fail("internal error: an emitted instruction has only numbers for operands");
}

template <class T>
T by_dtype(Lanes x, T floating, T signed_integer, T unsigned_integer) {
  if (type_of(x)->isFPOrFPVectorTy()) return floating;
  return is_signed(x.dtype()) ? signed_integer : unsigned_integer;
}

Lanes binary(Instruction::BinaryOps opcode, Operand a, Operand b) {
  const Lanes x = first_lanes({a, b});
  return {x.builder(), x.builder().CreateBinOp(opcode, a.like(x).value(), b.like(x).value()),
          x.dtype()};
}

Lanes arithmetic(Instruction::BinaryOps floating, Instruction::BinaryOps signed_integer,
                 Instruction::BinaryOps unsigned_integer, Operand a, Operand b) {
  return binary(by_dtype(first_lanes({a, b}), floating, signed_integer, unsigned_integer), a, b);
}

Lanes compare(CmpInst::Predicate floating, CmpInst::Predicate signed_integer,
              CmpInst::Predicate unsigned_integer, Operand a, Operand b) {
  const Lanes x = first_lanes({a, b});
  const CmpInst::Predicate predicate = by_dtype(x, floating, signed_integer, unsigned_integer);
  return {x.builder(), x.builder().CreateCmp(predicate, a.like(x).value(), b.like(x).value()),
          DType::boolean};
}

// An intrinsic whose operands and result all have one type.
Lanes intrinsic(llvm::Intrinsic::ID id, std::initializer_list<Operand> operands) {
  const Lanes x = first_lanes(operands);
  llvm::SmallVector<llvm::Value*> values;
  for (const Operand& operand : operands) values.push_back(operand.like(x).value());
  return {x.builder(), x.builder().CreateIntrinsic(type_of(x), id, values), x.dtype()};
}

}  // namespace

llvm::Type* register_type(llvm::IRBuilderBase& builder, DType dtype) {
  switch (dtype) {
    case DType::boolean: return builder.getInt1Ty();
    case DType::f32: return builder.getFloatTy();
    case DType::f64: return builder.getDoubleTy();
    default: return builder.getIntNTy(8 * size_of(dtype));
  }
}

bool Lanes::is_constant() const { return llvm::isa<llvm::Constant>(value_); }

Lanes Operand::like(Lanes model) const {
  if (lanes() != nullptr) return *lanes();
  llvm::Type* type = type_of(model);
  llvm::Value* value = nullptr;
  if (const double* real = std::get_if<double>(&content_)) {
    value = llvm::ConstantFP::get(type, *real);
  } else if (const std::int64_t whole = std::get<std::int64_t>(content_);
             type->isFPOrFPVectorTy()) {
    value = llvm::ConstantFP::get(type, static_cast<double>(whole));
  } else {
    value = llvm::ConstantInt::get(type, llvm::APInt(64, whole).trunc(type->getScalarSizeInBits()));
  }
  return {model.builder(), value, model.dtype()};
}

Lanes splat(Lanes scalar, Lanes model) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type_of(model));
  if (vector == nullptr) return scalar;
  llvm::IRBuilderBase& builder = scalar.builder();
  return {builder, builder.CreateVectorSplat(vector->getNumElements(), scalar.value()),
          scalar.dtype()};
}

Lanes operator-(Lanes x) {
  if (!type_of(x)->isFPOrFPVectorTy()) return 0 - x;
  return {x.builder(), x.builder().CreateFNeg(x.value()), x.dtype()};
}
Lanes operator+(Operand a, Operand b) {
  return arithmetic(Instruction::FAdd, Instruction::Add, Instruction::Add, a, b);
}
Lanes operator-(Operand a, Operand b) {
  return arithmetic(Instruction::FSub, Instruction::Sub, Instruction::Sub, a, b);
}
Lanes operator*(Operand a, Operand b) {
  return arithmetic(Instruction::FMul, Instruction::Mul, Instruction::Mul, a, b);
}
Lanes operator/(Operand a, Operand b) {
  return arithmetic(Instruction::FDiv, Instruction::SDiv, Instruction::UDiv, a, b);
}
Lanes operator%(Operand a, Operand b) {
  return arithmetic(Instruction::FRem, Instruction::SRem, Instruction::URem, a, b);
}

Lanes operator~(Lanes x) { return x ^ -1; }
Lanes operator&(Operand a, Operand b) { return binary(Instruction::And, a, b); }
Lanes operator|(Operand a, Operand b) { return binary(Instruction::Or, a, b); }
Lanes operator^(Operand a, Operand b) { return binary(Instruction::Xor, a, b); }
Lanes operator<<(Operand a, Operand count) { return binary(Instruction::Shl, a, count); }
Lanes operator>>(Operand a, Operand count) { return binary(Instruction::LShr, a, count); }
Lanes signed_shift_right(Operand a, Operand count) { return binary(Instruction::AShr, a, count); }
Lanes funnel_shift_left(Operand high, Operand low, Operand count) {
  return intrinsic(llvm::Intrinsic::fshl, {high, low, count});
}

Lanes operator==(Operand a, Operand b) {
  return compare(CmpInst::FCMP_OEQ, CmpInst::ICMP_EQ, CmpInst::ICMP_EQ, a, b);
}
Lanes operator!=(Operand a, Operand b) {
  return compare(CmpInst::FCMP_UNE, CmpInst::ICMP_NE, CmpInst::ICMP_NE, a, b);
}
Lanes operator<(Operand a, Operand b) {
  return compare(CmpInst::FCMP_OLT, CmpInst::ICMP_SLT, CmpInst::ICMP_ULT, a, b);
}
Lanes operator<=(Operand a, Operand b) {
  return compare(CmpInst::FCMP_OLE, CmpInst::ICMP_SLE, CmpInst::ICMP_ULE, a, b);
}

Lanes select(Lanes condition, Operand if_true, Operand if_false) {
  const Lanes x = first_lanes({if_true, if_false});
  llvm::Value* chosen = x.builder().CreateSelect(condition.value(), if_true.like(x).value(),
                                                 if_false.like(x).value());
  return {x.builder(), chosen, x.dtype()};
}

Lanes abs(Lanes x) {
  if (!type_of(x)->isFPOrFPVectorTy()) return select(x < 0, -x, x);
  return intrinsic(llvm::Intrinsic::fabs, {x});
}
Lanes floor(Lanes x) { return intrinsic(llvm::Intrinsic::floor, {x}); }
Lanes ceil(Lanes x) { return intrinsic(llvm::Intrinsic::ceil, {x}); }
Lanes round_to_even(Lanes x) { return intrinsic(llvm::Intrinsic::roundeven, {x}); }
Lanes sqrt(Lanes x) { return intrinsic(llvm::Intrinsic::sqrt, {x}); }
Lanes copy_sign(Operand magnitude, Lanes sign) {
  return intrinsic(llvm::Intrinsic::copysign, {magnitude, sign});
}
Lanes mul_add(Operand a, Operand b, Operand c) {
  return intrinsic(llvm::Intrinsic::fmuladd, {a, b, c});
}

bool has_native_scale(Lanes x) {
  return module_of(x).getModuleFlag(kAvx512Flag) != nullptr &&
         type_of(x) == llvm::FixedVectorType::get(x.builder().getFloatTy(), 16);
}

Lanes native_scale(Lanes x, Lanes exponent) {
  constexpr int kCurrentRounding = 4;
  llvm::IRBuilderBase& builder = x.builder();
  llvm::Value* scaled = builder.CreateIntrinsic(
      llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
      {x.value(), exponent.value(), /*unselected lanes=*/x.value(),
       /*mask=*/builder.getInt16(0xffff), builder.getInt32(kCurrentRounding)});
  return {builder, scaled, x.dtype()};
}

bool has_native_halves(Lanes x) { return module_of(x).getModuleFlag(kHalvesFlag) != nullptr; }

Lanes native_narrow(Lanes x, DType half) {
  llvm::IRBuilderBase& builder = x.builder();
  llvm::Type* format = half == DType::bf16 ? builder.getBFloatTy() : builder.getHalfTy();
  llvm::Value* rounded = builder.CreateFPTrunc(x.value(), type_of(x)->getWithNewType(format));
  return {builder, builder.CreateBitCast(rounded, retyped(x, half)), half};
}

Lanes native_widen_f16(Lanes x) {
  llvm::IRBuilderBase& builder = x.builder();
  llvm::Value* half =
      builder.CreateBitCast(x.value(), type_of(x)->getWithNewType(builder.getHalfTy()));
  return {builder, builder.CreateFPExt(half, retyped(x, DType::f32)), DType::f32};
}

bool has_native_extremes(Lanes x) {
  return x.dtype() == DType::f32 && module_of(x).getModuleFlag(kExtremesFlag) != nullptr;
}

Lanes fenced(Lanes x) {
  const bool has_fences = module_of(x).getTargetTriple().isX86();
  return has_fences && is_floating(x.dtype()) ? intrinsic(llvm::Intrinsic::arithmetic_fence, {x})
                                              : x;
}

Lanes native_maximum(Lanes a, Lanes b) { return intrinsic(llvm::Intrinsic::maximum, {a, b}); }
Lanes native_minimum(Lanes a, Lanes b) { return intrinsic(llvm::Intrinsic::minimum, {a, b}); }

Lanes cast(Lanes x, DType dtype) {
  llvm::Type* type = retyped(x, dtype);
  const Instruction::CastOps opcode =
      llvm::CastInst::getCastOpcode(x.value(), is_signed(x.dtype()), type, is_signed(dtype));
  return {x.builder(), x.builder().CreateCast(opcode, x.value(), type), dtype};
}

Lanes bit_cast(Lanes x, DType dtype) {
  return {x.builder(), x.builder().CreateBitCast(x.value(), retyped(x, dtype)), dtype};
}

Lanes call_per_lane(const char* function, std::initializer_list<Lanes> arguments) {
  const Lanes x = *arguments.begin();
  llvm::IRBuilderBase& builder = x.builder();
  llvm::Type* scalar = type_of(x)->getScalarType();
  const llvm::SmallVector<llvm::Type*> parameters(arguments.size(), scalar);
  const llvm::FunctionCallee callee = module_of(x).getOrInsertFunction(
      function, llvm::FunctionType::get(scalar, parameters, /*isVarArg=*/false));

  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type_of(x));
  llvm::Value* result = x.value();
  for (unsigned lane = 0; lane < (vector ? vector->getNumElements() : 1); ++lane) {
    llvm::SmallVector<llvm::Value*> values;
    for (const Lanes& argument : arguments) {
      values.push_back(vector ? builder.CreateExtractElement(argument.value(), lane)
                              : argument.value());
    }
    llvm::CallInst* call = builder.CreateCall(callee, values);
    call->setDoesNotAccessMemory();
    // Or LLVM would trade it for functions that the linker does not know, such as sincos.
    call->addFnAttr(llvm::Attribute::NoBuiltin);
    result = vector ? builder.CreateInsertElement(result, call, lane) : call;
  }
  return {builder, result, x.dtype()};
}

}  // namespace gradatim::codegen

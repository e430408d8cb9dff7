#include "codegen/bare_kernels.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/pointwise.h"

namespace gradatim::cpu {
namespace {

using Builder = llvm::IRBuilder<>;
using BareFunction = int(const void* const* operands, void* result, std::int64_t first);

// A kernel of BareFunction's parameters, keyed by `parts`.
KernelSource source(const std::function<void(Builder&, llvm::Function&)>& emit_body,
                    const auto&... parts) {
  Hasher hasher;
  (hasher.add(parts), ...);
  const auto emit = [=](llvm::Module& module, const std::string& name) {
    Builder builder(module.getContext());
    auto* type = llvm::FunctionType::get(
        builder.getInt32Ty(), {builder.getPtrTy(), builder.getPtrTy(), builder.getInt64Ty()},
        /*isVarArg=*/false);
    auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
    builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));
    emit_body(builder, *function);
  };
  return {.key = hasher.finish(), .emit = emit};
}

llvm::Type* widened(llvm::Type* element, int width) {
  return width == 1 ? element : llvm::FixedVectorType::get(element, width);
}

llvm::Type* memory_type(Builder& builder, DType dtype) {
  return dtype == DType::boolean ? builder.getInt8Ty() : register_type(builder, dtype);
}

llvm::Value* load(Builder& builder, llvm::Value* array, llvm::Value* first, DType dtype,
                  int width) {
  llvm::Type* element = memory_type(builder, dtype);
  llvm::Value* value = builder.CreateAlignedLoad(
      widened(element, width), builder.CreateGEP(element, array, first), llvm::Align(1));
  return builder.CreateTrunc(value, widened(register_type(builder, dtype), width));
}

void store(Builder& builder, llvm::Value* value, llvm::Value* array, llvm::Value* first,
           DType dtype) {
  llvm::Type* element = memory_type(builder, dtype);
  builder.CreateAlignedStore(builder.CreateZExt(value, value->getType()->getWithNewType(element)),
                             builder.CreateGEP(element, array, first), llvm::Align(1));
}

llvm::Value* compute(Builder& builder, BareOp op, int width, llvm::Value* arrays,
                     llvm::Value* first) {
  const auto array = [&](int i) {
    llvm::Type* pointer = builder.getPtrTy();
    return builder.CreateLoad(pointer, builder.CreateConstGEP1_32(pointer, arrays, i));
  };
  if (op.kind == ir::OpKind::random) {
    return emit_random(builder, op.to, load(builder, array(0), builder.getInt64(0), DType::i64, 1),
                       load(builder, array(1), first, DType::i64, width));
  }
  std::vector<llvm::Value*> operands;
  for (int i = 0; i < ir::info(op.kind).arity; ++i) {
    const bool condition = op.kind == ir::OpKind::select && i == 0;
    operands.push_back(load(builder, array(i), first, condition ? DType::boolean : op.from, width));
  }
  return emit_pointwise(builder, op.kind, op.from, op.to, operands);
}

}  // namespace

KernelSource bare_kernel(BareOp op, int width) {
  const auto body = [=](Builder& builder, llvm::Function& function) {
    llvm::Value* first = function.getArg(2);
    store(builder, compute(builder, op, width, function.getArg(0), first), function.getArg(1),
          first, op.to);
    builder.CreateRet(builder.getInt32(0));
  };
  return source(body, op.kind, op.from, op.to, width);
}

void run_bare(BareOp op, int width, const Target& target, const std::vector<const void*>& operands,
              void* result, std::size_t count) {
  const KernelSource kernel = bare_kernel(op, width);
  auto* function =
      reinterpret_cast<BareFunction*>(load_kernels({&kernel, 1}, 1, target).addresses[0]);
  for (std::size_t first = 0; first < count; first += width)
    function(operands.data(), result, first);
}

KernelSource returning(int value) {
  return source(
      [=](Builder& builder, llvm::Function&) { builder.CreateRet(builder.getInt32(value)); },
      value);
}

KernelSource malformed() {
  return source([](Builder&, llvm::Function&) {}, std::string_view("malformed"));
}

KernelSource calling(const std::string& callee) {
  const auto body = [=](Builder& builder, llvm::Function& function) {
    builder.CreateRet(builder.CreateCall(
        function.getParent()->getOrInsertFunction(callee, builder.getInt32Ty())));
  };
  return source(body, callee);
}

}  // namespace gradatim::cpu

// LLVM code for a native loop.
#include <llvm/Transforms/Utils/Cloning.h>

#include <map>

#include "backends/cpu/codegen/native_loop.h"
#include "codegen/emitter.h"

namespace gradatim::cpu {
namespace {

using codegen::Emitter;
using llvm::Value;
using lowering::Address;
using lowering::Loop;
using enum Emitter::Parameter;

// A call with no more elements than this is part of the loop's own function. A larger one gets a
// function that equal calls share, which keeps compilation linear.
constexpr std::int64_t kTinyCall = 16;

// Covers all but where the tensors lie.
Hash code_of(const InlineCall& call) {
  Hasher hasher;
  hasher.add(call.kernel.key);
  hasher.add(call.loops.size());
  for (const Loop& loop : call.loops) {
    hasher.add(loop.extent);
    hasher.add(loop.strides);
  }
  for (const InlineCall::Argument& argument : call.arguments) {
    hasher.add(argument.index());
    if (const auto* number = std::get_if<std::int64_t>(&argument)) hasher.add(*number);
    if (const auto* strides = std::get_if<Strides>(&argument)) hasher.add(*strides);
    if (const auto* one = std::get_if<InlineCall::Pointer>(&argument)) hasher.add(one->tensor);
  }
  return hasher.finish();
}

class NativeLoopEmitter {
 public:
  explicit NativeLoopEmitter(llvm::Module& module) : module_(module) {}

  void run(const std::string& name, const std::vector<InlineCall>& calls) {
    Emitter out(module_, name, std::array{integer, pointer, pointer});
    for (const unsigned array : {1, 2})
      out.function()->addParamAttr(array, llvm::Attribute::NoAlias);
    out.loop(out.argument(0), 1, [&](Value* step) {
      for (const InlineCall& call : calls) {
        std::vector<Value*> addresses;
        for (const Address& tensor : call.tensors) addresses.push_back(address(out, tensor, step));
        if (call.size <= kTinyCall) {
          emit_call(out, call, 0, addresses);
        } else {
          out.CreateCall(function_for(call), addresses);
        }
      }
    });
    out.CreateRetVoid();

    for (llvm::CallInst* call : kernel_calls_) {
      llvm::InlineFunctionInfo info;
      llvm::InlineFunction(*call, info);
    }
    for (const auto& [key, kernel] : kernels_) kernel->eraseFromParent();
  }

 private:
  static Value* address(Emitter& out, const Address& tensor, Value* step) {
    Value* offset = out.getInt64(tensor.offset);
    if (tensor.buffer == Address::kNoBuffer) return offset;
    const auto entry = [&](unsigned array) {
      llvm::Type* type = out.getInt64Ty();
      return out.CreateLoad(type, out.CreateConstGEP1_64(type, out.argument(array), tensor.buffer));
    };
    Value* start = entry(1);
    return out.CreateAdd(out.CreateAdd(start, out.CreateMul(step, entry(2))), offset);
  }

  llvm::Function* function_for(const InlineCall& call) {
    const Hash key = code_of(call);
    llvm::Function*& function = functions_[key];
    if (function != nullptr) return function;
    Emitter out(module_, "call_" + key.hex(), std::vector(call.tensors.size(), integer));
    std::vector<Value*> addresses;
    for (unsigned i = 0; i < call.tensors.size(); ++i) addresses.push_back(out.argument(i));
    emit_call(out, call, 0, addresses);
    out.CreateRetVoid();
    function = out.function();
    function->setLinkage(llvm::Function::InternalLinkage);
    return function;
  }

  // From the loop at `depth` inwards.
  void emit_call(Emitter& out, const InlineCall& call, std::size_t depth,
                 const std::vector<Value*>& addresses) {
    if (depth < call.loops.size()) {
      const Loop& loop = call.loops[depth];
      out.loop(out.getInt64(loop.extent), 1, [&](Value* index) {
        std::vector<Value*> moved = addresses;
        for (std::size_t i = 0; i < moved.size(); ++i) {
          moved[i] = out.CreateAdd(moved[i], out.CreateMul(index, out.getInt64(loop.strides[i])));
        }
        emit_call(out, call, depth + 1, moved);
      });
      return;
    }
    std::vector<Value*> arguments;
    for (const InlineCall::Argument& argument : call.arguments)
      arguments.push_back(pass(out, argument, addresses));
    llvm::Function*& kernel = kernels_[call.kernel.key];
    if (kernel == nullptr) {
      const std::string name = "inline_" + call.kernel.key.hex();
      call.kernel.emit(module_, name);
      kernel = module_.getFunction(name);
    }
    kernel_calls_.push_back(out.CreateCall(kernel, arguments));
  }

  static Value* pass(Emitter& out, const InlineCall::Argument& argument,
                     const std::vector<Value*>& addresses) {
    if (const auto* number = std::get_if<std::int64_t>(&argument)) return out.getInt64(*number);
    if (const auto* one = std::get_if<InlineCall::Pointer>(&argument)) {
      return out.CreateIntToPtr(addresses[one->tensor], out.getPtrTy());
    }
    const auto* strides = std::get_if<Strides>(&argument);
    if (strides == nullptr) return out.array(addresses);
    std::vector<Value*> numbers;
    for (const std::int64_t stride : *strides) numbers.push_back(out.getInt64(stride));
    return out.array(numbers);
  }

  llvm::Module& module_;
  std::map<Hash, llvm::Function*> kernels_;
  std::map<Hash, llvm::Function*> functions_;
  std::vector<llvm::CallInst*> kernel_calls_;
};

}  // namespace

KernelSource native_loop_source(std::vector<InlineCall> calls) {
  Hasher hasher;
  hasher.add(std::string_view("native loop"));
  for (const InlineCall& call : calls) {
    hasher.add(code_of(call));
    for (const Address& tensor : call.tensors) {
      hasher.add(tensor.buffer);
      hasher.add(tensor.offset);
    }
  }
  return {hasher.finish(),
          [calls = std::move(calls)](llvm::Module& module, const std::string& name) {
            NativeLoopEmitter(module).run(name, calls);
          }};
}

}  // namespace gradatim::cpu

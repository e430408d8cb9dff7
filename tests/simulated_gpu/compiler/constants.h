// LLVM constants for the fields of the structs in kernel/abi.h.
#pragma once

#include <llvm/IR/Constants.h>
#include <llvm/IR/Module.h>

namespace gradatim::simulated_gpu {

inline llvm::Constant* integer_field(llvm::Module& module, std::uint64_t value) {
  return llvm::ConstantInt::get(llvm::Type::getInt64Ty(module.getContext()), value);
}

// A pointer to a new global, which the module owns.
inline llvm::GlobalVariable* pointer_field(llvm::Module& module, llvm::Constant* contents) {
  return new llvm::GlobalVariable(module, contents->getType(), /*isConstant=*/true,
                                  llvm::GlobalValue::PrivateLinkage, contents);
}

inline llvm::Constant* text_field(llvm::Module& module, llvm::StringRef text) {
  return pointer_field(module, llvm::ConstantDataArray::getString(module.getContext(), text));
}

}  // namespace gradatim::simulated_gpu

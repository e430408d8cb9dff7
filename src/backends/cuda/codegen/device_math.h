// The functions that CPU kernels take from the C library, which a GPU does not have.
#pragma once

namespace llvm {
class Module;
}

namespace gradatim::cuda {

// Replaces each `frem` by an exact fmod, and defines those of the f64 functions sin, cos, erf and
// pow that the module declares. docs/internals/numerics.md lists their errors.
//
// The definitions are internal and target-independent. They track rounding errors, so the code
// generator must not contract a separate fmul and fadd.
void define_device_math(llvm::Module& module);

}  // namespace gradatim::cuda

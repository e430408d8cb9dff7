// Products of bf16 operands, by the processor's own instructions for them.
#pragma once

#include "backends/cpu/runtime/microkernel.h"

namespace gradatim::cpu {

// Whether the processor has AMX or AVX-512 bf16, and oneDNN may use them.
bool has_bf16_products();

// The layout that oneDNN calls BA16a32b2a, which it prefers with AMX.
inline constexpr Panels kBf16Panels{.width = 32, .row_bytes = 128, .has_pairs = true};

// Its results are f32. It keeps a primitive for each shape, so a program's tasks should share one.
MicrokernelPtr make_bf16_microkernel();

}  // namespace gradatim::cpu

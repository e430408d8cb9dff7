// Large matrix products by oneDNN, of two f32 or two bf16 operands. The result is f32.
#pragma once

#include <gradatim/base.h>

#include <memory>

#include "backends/cpu/runtime/multiplier.h"

namespace gradatim::cpu {

// Whether both operands are dense along one axis, as oneDNN's fast kernels need.
bool suits_dnnl(const Product& product, DType operands);

// Whether oneDNN can use instructions that multiply bf16 on this processor.
bool has_bf16_products();

std::unique_ptr<Multiplier> make_dnnl_multiplier(DType operands);

}  // namespace gradatim::cpu

// Large f32 matrix products by oneDNN, which reads transposed operands where they lie.
#pragma once

#include <memory>

#include "runtime/multiplier.h"

namespace gradatim::runtime {

// Whether both operands are dense along one axis, as oneDNN's fast kernels need.
bool suits_dnnl(const Product& product);

// Whether oneDNN can use instructions that multiply bf16 on this processor.
bool has_bf16_products();

std::unique_ptr<Multiplier> make_dnnl_multiplier();

}  // namespace gradatim::runtime

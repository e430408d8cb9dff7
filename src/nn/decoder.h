// The pieces that the language models share.
#pragma once

#include <gradatim/models/causal_lm.h>
#include <gradatim/nn.h>

namespace gradatim::nn {

Tensor positions_of(const Tensor& tokens, const TokenLayout& layout);

// A frozen table may be bf16 or f16 to save memory, which is no reason to compute in that type.
Tensor look_up(const Embedding& table, const Tensor& indices);

}  // namespace gradatim::nn

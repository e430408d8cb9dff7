// The pieces that the language models share.
#pragma once

#include <gradatim/models/causal_lm.h>
#include <gradatim/nn.h>

namespace gradatim::nn {

Tensor positions_of(const Tensor& tokens, const TokenLayout& layout);

// A frozen table may be bf16 or f16 to save memory, which is no reason to compute in that type.
Tensor look_up(const Embedding& table, const Tensor& indices);

// Causal attention over [batch, heads, length, head_dim], through the cache if the layout says so.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const TokenLayout& layout, KeyValueCache& cache, double dropout);

}  // namespace gradatim::nn

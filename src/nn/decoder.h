// The pieces that the language models share.
#pragma once

#include <gradatim/models/transformer.h>

namespace gradatim::nn {

Tensor positions_of(const Tensor& tokens, const TokenLayout& layout);

// A frozen table may be bf16 or f16 to save memory, which is no reason to compute in that type.
Tensor look_up(const Embedding& table, const Tensor& indices);

Linear projection(const TransformerConfig& config, std::int64_t in, std::int64_t out,
                  bool bias = false);

// Causal attention over [batch, heads, length, head_dim], through the cache if the layout says so.
// Of the options, it takes the dropout, the scale and the window.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value,
              const TokenLayout& layout, KeyValueCache& cache, AttentionOptions options);

}  // namespace gradatim::nn

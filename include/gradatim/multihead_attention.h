// Multi-head attention with its projections, and PyTorch's names for their weights.
#pragma once

#include <gradatim/nn.h>

namespace gradatim::nn {

struct MultiheadAttentionOptions {
  // Of the attention weights, in training mode.
  double dropout = 0;
  bool bias = true;
};

// Over [..., length, width], as with PyTorch's batch_first. A mask is that of `attention`: it
// broadcasts to [..., heads, queries, keys], and is true where a query does see a key.
struct MultiheadAttention : Module<MultiheadAttention> {
  MultiheadAttention(std::int64_t width, std::int64_t heads,
                     const MultiheadAttentionOptions& options = {});
  // Self-attention.
  Tensor forward(const Tensor& x, const AttentionOptions& options = {}) const {
    return forward(x, x, x, options);
  }
  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 AttentionOptions options = {}) const;

  Parameter in_proj_weight;  // [3 * width, width]: for queries, keys and values
  Parameter in_proj_bias;    // [3 * width], or undefined
  Linear out_proj;
  std::int64_t heads;
  double dropout;
  void fields(auto& visit) {
    visit("in_proj_weight", in_proj_weight);
    visit("in_proj_bias", in_proj_bias);
    visit("out_proj", out_proj);
    visit("heads", heads);
    visit("dropout", dropout);
  }
};

}  // namespace gradatim::nn

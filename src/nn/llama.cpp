#include <gradatim/models/llama.h>

#include "nn/decoder.h"

namespace gradatim::nn {

LlamaAttention::LlamaAttention(const LlamaConfig& c, std::int64_t layer)
    : attn(c, layer),
      rotates(std::ranges::count(c.layers_without_rope, layer) == 0),
      q_proj(projection(c, c.hidden_size, c.query_width(), c.qkv_bias)),
      k_proj(projection(c, c.hidden_size, c.key_width(), c.qkv_bias)),
      v_proj(projection(c, c.hidden_size, c.key_width(), c.qkv_bias)),
      o_proj(projection(c, c.query_width(), c.hidden_size, c.output_bias)) {
  if (!c.qk_norm) return;
  q_norm.emplace(c.head_width(), c.rms_norm_eps);
  k_norm.emplace(c.head_width(), c.rms_norm_eps);
}

Tensor LlamaAttention::forward(const Tensor& x, const Rotation& rotation,
                               const TokenLayout& layout) {
  const auto rotated_heads = [&](const Linear& linear, const std::optional<RMSNorm>& norm) {
    Tensor heads = attn.split_heads(linear(x));
    if (norm) heads = (*norm)(heads);
    return rotates ? rotate(heads, rotation) : heads;
  };
  const Tensor query = rotated_heads(q_proj, q_norm);
  const Tensor key = rotated_heads(k_proj, k_norm);
  return o_proj(attn(query, key, attn.split_heads(v_proj(x)), layout));
}

LlamaMLP::LlamaMLP(const LlamaConfig& c, Activation activation)
    : gate_proj(projection(c, c.hidden_size, c.intermediate_size, c.mlp_bias)),
      up_proj(projection(c, c.hidden_size, c.intermediate_size, c.mlp_bias)),
      down_proj(projection(c, c.intermediate_size, c.hidden_size, c.mlp_bias)),
      activation(activation) {}

Tensor LlamaMLP::forward(const Tensor& x) {
  const Tensor gate = activation == Activation::silu ? silu(gate_proj(x)) : gelu_tanh(gate_proj(x));
  return down_proj(gate * up_proj(x));
}

LlamaDecoderLayer::LlamaDecoderLayer(const LlamaConfig& c, std::int64_t layer)
    : self_attn(c, layer),
      mlp(c),
      input_layernorm(c.hidden_size, c.rms_norm_eps),
      post_attention_layernorm(c.hidden_size, c.rms_norm_eps) {}

Tensor LlamaDecoderLayer::forward(const Tensor& x, const Rotation& rotation,
                                  const TokenLayout& layout) {
  const Tensor h = x + self_attn(input_layernorm(x), rotation, layout);
  return h + mlp(post_attention_layernorm(h));
}

LlamaModel::LlamaModel(const Config& config) : TransformerModel(config) {}

Tensor LlamaModel::forward(const Tensor& tokens, const TokenLayout& layout) {
  const Rotation rotation = rotary_emb(tokens, layout);
  return norm(through_layers(look_up(embed_tokens, tokens), rotation, layout));
}

LlamaForCausalLM::LlamaForCausalLM(const LlamaConfig& config) : TransformerLM(config) {}

}  // namespace gradatim::nn

#include <gradatim/models/phi3.h>

#include "nn/decoder.h"

namespace gradatim::nn {

Phi3Attention::Phi3Attention(const Phi3Config& c, std::int64_t layer)
    : attn(c, layer),
      qkv_proj(projection(c, c.hidden_size, c.query_width() + 2 * c.key_width())),
      o_proj(projection(c, c.query_width(), c.hidden_size)) {}

Tensor Phi3Attention::forward(const Tensor& x, const Rotation& rotation,
                              const TokenLayout& layout) {
  const Tensor heads = attn.split_heads(qkv_proj(x));
  const std::int64_t first_value = heads.size(2) - attn.cache.heads;
  const std::int64_t first_key = first_value - attn.cache.heads;
  const Tensor query = rotate(slice(heads, 2, 0, first_key), rotation);
  const Tensor key = rotate(slice(heads, 2, first_key, first_value), rotation);
  return o_proj(attn(query, key, slice(heads, 2, first_value, heads.size(2)), layout));
}

Phi3MLP::Phi3MLP(const Phi3Config& c)
    : gate_up_proj(projection(c, c.hidden_size, 2 * c.intermediate_size)),
      down_proj(projection(c, c.intermediate_size, c.hidden_size)) {}

Tensor Phi3MLP::forward(const Tensor& x) {
  const std::vector<Tensor> gate_and_up = chunk(gate_up_proj(x), 2, -1);
  return down_proj(silu(gate_and_up[0]) * gate_and_up[1]);
}

Phi3DecoderLayer::Phi3DecoderLayer(const Phi3Config& c, std::int64_t layer)
    : self_attn(c, layer),
      mlp(c),
      input_layernorm(c.hidden_size, c.rms_norm_eps),
      post_attention_layernorm(c.hidden_size, c.rms_norm_eps),
      resid_dropout(c.resid_pdrop) {}

Tensor Phi3DecoderLayer::forward(const Tensor& x, const Rotation& rotation,
                                 const TokenLayout& layout) {
  const Tensor h = x + resid_dropout(self_attn(input_layernorm(x), rotation, layout));
  return h + resid_dropout(mlp(post_attention_layernorm(h)));
}

Phi3Model::Phi3Model(const Config& config) : TransformerModel(config) {}

Tensor Phi3Model::forward(const Tensor& tokens, const TokenLayout& layout) {
  const Rotation rotation = rotary_emb(tokens, layout);
  return norm(through_layers(look_up(embed_tokens, tokens), rotation, layout));
}

Phi3ForCausalLM::Phi3ForCausalLM(const Phi3Config& config) : TransformerLM(config) {}

}  // namespace gradatim::nn

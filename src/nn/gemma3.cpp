#include <gradatim/models/gemma3.h>

#include <cmath>

#include "nn/decoder.h"
#include "nn/require.h"

namespace gradatim::nn {

Gemma3Attention::Gemma3Attention(const Gemma3Config& c, std::int64_t layer)
    : attn(c, layer, /*scale=*/1 / std::sqrt(c.query_pre_attn_scalar)),
      q_proj(projection(c, c.hidden_size, c.query_width(), c.qkv_bias)),
      k_proj(projection(c, c.hidden_size, c.key_width(), c.qkv_bias)),
      v_proj(projection(c, c.hidden_size, c.key_width(), c.qkv_bias)),
      o_proj(projection(c, c.query_width(), c.hidden_size, c.output_bias)),
      q_norm(c.head_width(), c.rms_norm_eps),
      k_norm(c.head_width(), c.rms_norm_eps) {}

Tensor Gemma3Attention::forward(const Tensor& x, const Gemma3Rotations& rotations,
                                const TokenLayout& layout) {
  const Rotation& rotation = is_local() ? rotations.local : rotations.global;
  const Tensor query = rotate(q_norm(attn.split_heads(q_proj(x))), rotation);
  const Tensor key = rotate(k_norm(attn.split_heads(k_proj(x))), rotation);
  return o_proj(attn(query, key, attn.split_heads(v_proj(x)), layout));
}

Gemma3DecoderLayer::Gemma3DecoderLayer(const Gemma3Config& c, std::int64_t layer)
    : self_attn(c, layer),
      mlp(c, LlamaMLP::Activation::gelu_tanh),
      input_layernorm(c.hidden_size, c.rms_norm_eps),
      post_attention_layernorm(c.hidden_size, c.rms_norm_eps),
      pre_feedforward_layernorm(c.hidden_size, c.rms_norm_eps),
      post_feedforward_layernorm(c.hidden_size, c.rms_norm_eps) {}

Tensor Gemma3DecoderLayer::forward(const Tensor& x, const Gemma3Rotations& rotations,
                                   const TokenLayout& layout) {
  const Tensor h = x + post_attention_layernorm(self_attn(input_layernorm(x), rotations, layout));
  return h + post_feedforward_layernorm(mlp(pre_feedforward_layernorm(h)));
}

Gemma3TextModel::Gemma3TextModel(const Config& c)
    : TransformerModel(c),
      rotary_emb_local(c.rotary_width(), c.local_rope_theta, c.local_rope_scaling) {
  // A model has one short_context.
  require(!rotary_emb_local.short_context, "Gemma 3's local layers cannot use longrope");
}

Tensor Gemma3TextModel::forward(const Tensor& tokens, const TokenLayout& layout) {
  const Gemma3Rotations rotations{rotary_emb(tokens, layout), rotary_emb_local(tokens, layout)};
  const Tensor x = look_up(embed_tokens, tokens);
  return norm(through_layers(x * std::sqrt(x.size(-1)), rotations, layout));
}

Gemma3ForCausalLM::Gemma3ForCausalLM(const Gemma3Config& config) : TransformerLM(config) {}

}  // namespace gradatim::nn

// Gemma 3's text model: a Llama with a norm after each sublayer too, whose layers are mostly local.
#pragma once

#include <gradatim/models/llama.h>

namespace gradatim::nn {

// The rope settings that it inherits are those of the global layers.
struct Gemma3Config : TransformerConfig {
  // The scores are divided by its square root.
  double query_pre_attn_scalar = 256;
  double local_rope_theta = 10000;
  RopeScaling local_rope_scaling;
};

struct Gemma3Rotations {
  Rotation global, local;
  void fields(auto& visit) {
    visit("global", global);
    visit("local", local);
  }
};

struct Gemma3Attention : Module<Gemma3Attention> {
  Gemma3Attention(const Gemma3Config& config, std::int64_t layer);
  Tensor forward(const Tensor& x, const Gemma3Rotations& rotations, const TokenLayout& layout);
  bool is_local() const { return attn.options.window.has_value(); }

  CausalAttention attn;
  Linear q_proj, k_proj, v_proj, o_proj;
  ZeroCenteredRMSNorm q_norm, k_norm;
  void fields(auto& visit) {
    visit("attn", attn);
    visit("q_proj", q_proj);
    visit("k_proj", k_proj);
    visit("v_proj", v_proj);
    visit("o_proj", o_proj);
    visit("q_norm", q_norm);
    visit("k_norm", k_norm);
  }
};

struct Gemma3DecoderLayer : Module<Gemma3DecoderLayer> {
  Gemma3DecoderLayer(const Gemma3Config& config, std::int64_t layer);
  Tensor forward(const Tensor& x, const Gemma3Rotations& rotations, const TokenLayout& layout);
  bool kind() const { return self_attn.is_local(); }

  Gemma3Attention self_attn;
  LlamaMLP mlp;
  ZeroCenteredRMSNorm input_layernorm, post_attention_layernorm;
  ZeroCenteredRMSNorm pre_feedforward_layernorm, post_feedforward_layernorm;
  void fields(auto& visit) {
    visit("self_attn", self_attn);
    visit("mlp", mlp);
    visit("input_layernorm", input_layernorm);
    visit("post_attention_layernorm", post_attention_layernorm);
    visit("pre_feedforward_layernorm", pre_feedforward_layernorm);
    visit("post_feedforward_layernorm", post_feedforward_layernorm);
  }
};

struct Gemma3TextModel
    : TransformerModel<Gemma3TextModel, Gemma3Config, Gemma3DecoderLayer, ZeroCenteredRMSNorm> {
  explicit Gemma3TextModel(const Config& config);
  Tensor forward(const Tensor& tokens, const TokenLayout& layout = {});

  RotaryEmbedding rotary_emb_local;
  void fields(auto& visit) {
    TransformerModel::fields(visit);
    visit("rotary_emb_local", rotary_emb_local);
  }
};

struct Gemma3ForCausalLM : TransformerLM<Gemma3ForCausalLM, Gemma3TextModel> {
  explicit Gemma3ForCausalLM(const Gemma3Config& config);
};

}  // namespace gradatim::nn

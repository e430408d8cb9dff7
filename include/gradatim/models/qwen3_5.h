// Qwen3.5's text model. Most layers are Gated DeltaNets, which keep a matrix in place of all the
// earlier keys and values; the others have attention with a gate.
#pragma once

#include <gradatim/models/llama.h>

namespace gradatim::nn {

// `layer_types` says which layers are of type linear_attention.
struct Qwen35Config : TransformerConfig {
  std::int64_t linear_conv_kernel_dim = 4;
  std::int64_t linear_key_head_dim = 128;
  std::int64_t linear_value_head_dim = 128;
  std::int64_t linear_num_key_heads = 16;
  std::int64_t linear_num_value_heads = 32;
};

// Mixes each channel of x[batch, length, channels] with its last few values in the same text.
struct ShortConvolution : Module<ShortConvolution> {
  ShortConvolution(std::int64_t channels, std::int64_t window, double init_std);
  Tensor forward(const Tensor& x, const TokenLayout& layout);

  Parameter weight;  // [channels, 1, window]
  RecurrentCache cache;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("cache", cache);
  }
};

struct GatedDeltaNet : Module<GatedDeltaNet> {
  explicit GatedDeltaNet(const Qwen35Config& config);
  Tensor forward(const Tensor& x, const TokenLayout& layout = {});

  std::int64_t key_heads;
  Linear in_proj_qkv, in_proj_z, in_proj_b, in_proj_a, out_proj;
  ShortConvolution conv1d;
  Parameter dt_bias, a_log;
  RMSNorm norm;
  // The state, as [value heads, key width, value width], and the position that it has reached.
  RecurrentCache cache, reached;
  void fields(auto& visit) {
    visit("key_heads", key_heads);
    visit("in_proj_qkv", in_proj_qkv);
    visit("in_proj_z", in_proj_z);
    visit("in_proj_b", in_proj_b);
    visit("in_proj_a", in_proj_a);
    visit("out_proj", out_proj);
    visit("conv1d", conv1d);
    visit("dt_bias", dt_bias);
    visit("A_log", a_log);
    visit("norm", norm);
    visit("cache", cache);
    visit("reached", reached);
  }
};

struct Qwen35Attention : Module<Qwen35Attention> {
  Qwen35Attention(const Qwen35Config& config, std::int64_t layer);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout);

  CausalAttention attn;
  // For each head, q_proj gives a query and then a gate.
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

struct Qwen35DecoderLayer : Module<Qwen35DecoderLayer> {
  Qwen35DecoderLayer(const Qwen35Config& config, std::int64_t layer);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout);
  bool kind() const { return linear_attn.has_value(); }

  // It has one of these two.
  std::optional<GatedDeltaNet> linear_attn;
  std::optional<Qwen35Attention> self_attn;
  LlamaMLP mlp;
  ZeroCenteredRMSNorm input_layernorm, post_attention_layernorm;
  void fields(auto& visit) {
    visit("linear_attn", linear_attn);
    visit("self_attn", self_attn);
    visit("mlp", mlp);
    visit("input_layernorm", input_layernorm);
    visit("post_attention_layernorm", post_attention_layernorm);
  }
};

struct Qwen35TextModel
    : TransformerModel<Qwen35TextModel, Qwen35Config, Qwen35DecoderLayer, ZeroCenteredRMSNorm> {
  explicit Qwen35TextModel(const Config& config);
  Tensor forward(const Tensor& tokens, const TokenLayout& layout = {});
};

struct Qwen35ForCausalLM : TransformerLM<Qwen35ForCausalLM, Qwen35TextModel> {
  explicit Qwen35ForCausalLM(const Qwen35Config& config);

 private:
  std::vector<RecurrentCache*> recurrent_caches() override;
};

}  // namespace gradatim::nn

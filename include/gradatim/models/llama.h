// Llama, and the models that differ from it only in settings: SmolLM2, Qwen2 and Qwen3.
#pragma once

#include <gradatim/models/causal_lm.h>
#include <gradatim/nn.h>

namespace gradatim::nn {

// Slows the rotary embedding down, so that a model can read more than it was first trained on.
struct RopeScaling {
  enum class Type : std::uint8_t { none, linear, llama3 };

  Type type = Type::none;
  double factor = 1;
  // For llama3 alone.
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  std::int64_t original_max_position_embeddings = 8192;
};

struct LlamaConfig {
  std::int64_t vocab_size = 32000;
  std::int64_t hidden_size = 4096;
  std::int64_t intermediate_size = 11008;
  std::int64_t num_hidden_layers = 32;
  std::int64_t num_attention_heads = 32;
  // By default, num_attention_heads.
  std::optional<std::int64_t> num_key_value_heads;
  // By default, hidden_size / num_attention_heads.
  std::optional<std::int64_t> head_dim;
  bool tie_word_embeddings = false;
  double rms_norm_eps = 1e-6;
  double rope_theta = 10000;
  RopeScaling rope_scaling;
  // Qwen2 has the first of these biases alone.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  double attention_dropout = 0;
  double initializer_range = 0.02;
  std::optional<std::int64_t> pad_token_id;
  // Runs the layers with `scan_layers`.
  bool scan_layers = false;
  // Normalizes each head's queries and keys, as Qwen3 does.
  bool qk_norm = false;
};

// The angle by which each position turns each pair of features, as [..., 1, head_dim / 2].
struct Rotation {
  Tensor cos, sin;
  void fields(auto& visit) {
    visit("cos", cos);
    visit("sin", sin);
  }
};

struct LlamaRotaryEmbedding : Module<LlamaRotaryEmbedding> {
  explicit LlamaRotaryEmbedding(const LlamaConfig& config);
  Rotation forward(const Tensor& positions) const;

  Tensor inv_freq;
  void fields(auto& visit) { visit("inv_freq", inv_freq); }
};

struct LlamaAttention : Module<LlamaAttention> {
  explicit LlamaAttention(const LlamaConfig& config);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout = {});

  std::int64_t head_dim;
  double attention_dropout;
  Linear q_proj, k_proj, v_proj, o_proj;
  std::optional<RMSNorm> q_norm, k_norm;
  KeyValueCache cache;
  void fields(auto& visit) {
    visit("head_dim", head_dim);
    visit("attention_dropout", attention_dropout);
    visit("q_proj", q_proj);
    visit("k_proj", k_proj);
    visit("v_proj", v_proj);
    visit("o_proj", o_proj);
    visit("q_norm", q_norm);
    visit("k_norm", k_norm);
    visit("cache", cache);
  }
};

struct LlamaMLP : Module<LlamaMLP> {
  explicit LlamaMLP(const LlamaConfig& config);
  Tensor forward(const Tensor& x);

  Linear gate_proj, up_proj, down_proj;
  void fields(auto& visit) {
    visit("gate_proj", gate_proj);
    visit("up_proj", up_proj);
    visit("down_proj", down_proj);
  }
};

struct LlamaDecoderLayer : Module<LlamaDecoderLayer> {
  explicit LlamaDecoderLayer(const LlamaConfig& config);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout = {});

  LlamaAttention self_attn;
  LlamaMLP mlp;
  RMSNorm input_layernorm, post_attention_layernorm;
  void fields(auto& visit) {
    visit("self_attn", self_attn);
    visit("mlp", mlp);
    visit("input_layernorm", input_layernorm);
    visit("post_attention_layernorm", post_attention_layernorm);
  }
};

struct LlamaModel : Module<LlamaModel> {
  explicit LlamaModel(const LlamaConfig& config);
  Tensor forward(const Tensor& tokens, const TokenLayout& layout = {});

  LlamaRotaryEmbedding rotary_emb;
  Embedding embed_tokens;
  std::vector<LlamaDecoderLayer> layers;
  RMSNorm norm;
  bool scans_layers;
  void fields(auto& visit) {
    visit("rotary_emb", rotary_emb);
    visit("embed_tokens", embed_tokens);
    visit("layers", layers);
    visit("norm", norm);
    visit("scans_layers", scans_layers);
  }
};

struct LlamaForCausalLM : Module<LlamaForCausalLM, CausalLM> {
  explicit LlamaForCausalLM(const LlamaConfig& config);

  LlamaModel model;
  Linear lm_head;
  void fields(auto& visit) {
    visit("model", model);
    visit("lm_head", lm_head);
  }

 private:
  Tensor hidden_states(const Tensor& tokens) override { return model(tokens); }
  Tensor hidden_states_in(const TokenLayout& layout, const Tensor& tokens) override {
    return model(tokens, layout.compact());
  }
  Tensor head() const override { return lm_head.weight; }
  std::vector<KeyValueCache*> caches() override;
};

}  // namespace gradatim::nn

// Llama, and the models that differ from it only in settings: Mistral, SmolLM2 and 3, Qwen2 and 3.
#pragma once

#include <gradatim/models/transformer.h>

namespace gradatim::nn {

using LlamaConfig = TransformerConfig;

struct LlamaAttention : Module<LlamaAttention> {
  explicit LlamaAttention(const LlamaConfig& config, std::int64_t layer = 0);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout = {});

  CausalAttention attn;
  bool rotates;
  Linear q_proj, k_proj, v_proj, o_proj;
  std::optional<RMSNorm> q_norm, k_norm;
  void fields(auto& visit) {
    visit("attn", attn);
    visit("rotates", rotates);
    visit("q_proj", q_proj);
    visit("k_proj", k_proj);
    visit("v_proj", v_proj);
    visit("o_proj", o_proj);
    visit("q_norm", q_norm);
    visit("k_norm", k_norm);
  }
};

struct LlamaMLP : Module<LlamaMLP> {
  enum class Activation : std::uint8_t { silu, gelu_tanh };

  explicit LlamaMLP(const LlamaConfig& config, Activation activation = Activation::silu);
  Tensor forward(const Tensor& x);

  Linear gate_proj, up_proj, down_proj;
  Activation activation;
  void fields(auto& visit) {
    visit("gate_proj", gate_proj);
    visit("up_proj", up_proj);
    visit("down_proj", down_proj);
    visit("activation", activation);
  }
};

struct LlamaDecoderLayer : Module<LlamaDecoderLayer> {
  explicit LlamaDecoderLayer(const LlamaConfig& config, std::int64_t layer = 0);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout = {});
  auto kind() const { return std::pair{self_attn.attn.options.window, self_attn.rotates}; }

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

struct LlamaModel : TransformerModel<LlamaModel, LlamaConfig, LlamaDecoderLayer, RMSNorm> {
  explicit LlamaModel(const Config& config);
  Tensor forward(const Tensor& tokens, const TokenLayout& layout = {});
};

struct LlamaForCausalLM : TransformerLM<LlamaForCausalLM, LlamaModel> {
  explicit LlamaForCausalLM(const LlamaConfig& config);
};

}  // namespace gradatim::nn

// Phi-3 and Phi-4: a Llama whose projections of one input are stored as one matrix.
#pragma once

#include <gradatim/models/transformer.h>

namespace gradatim::nn {

struct Phi3Config : TransformerConfig {
  // Dropout on what each sublayer adds to the residual stream.
  double resid_pdrop = 0;
};

struct Phi3Attention : Module<Phi3Attention> {
  Phi3Attention(const Phi3Config& config, std::int64_t layer);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout);

  CausalAttention attn;
  Linear qkv_proj, o_proj;
  void fields(auto& visit) {
    visit("attn", attn);
    visit("qkv_proj", qkv_proj);
    visit("o_proj", o_proj);
  }
};

struct Phi3MLP : Module<Phi3MLP> {
  explicit Phi3MLP(const Phi3Config& config);
  Tensor forward(const Tensor& x);

  Linear gate_up_proj, down_proj;
  void fields(auto& visit) {
    visit("gate_up_proj", gate_up_proj);
    visit("down_proj", down_proj);
  }
};

struct Phi3DecoderLayer : Module<Phi3DecoderLayer> {
  Phi3DecoderLayer(const Phi3Config& config, std::int64_t layer);
  Tensor forward(const Tensor& x, const Rotation& rotation, const TokenLayout& layout);
  auto kind() const { return self_attn.attn.options.window; }

  Phi3Attention self_attn;
  Phi3MLP mlp;
  RMSNorm input_layernorm, post_attention_layernorm;
  Dropout resid_dropout;
  void fields(auto& visit) {
    visit("self_attn", self_attn);
    visit("mlp", mlp);
    visit("input_layernorm", input_layernorm);
    visit("post_attention_layernorm", post_attention_layernorm);
    visit("resid_dropout", resid_dropout);
  }
};

struct Phi3Model : TransformerModel<Phi3Model, Phi3Config, Phi3DecoderLayer, RMSNorm> {
  explicit Phi3Model(const Config& config);
  Tensor forward(const Tensor& tokens, const TokenLayout& layout = {});
};

struct Phi3ForCausalLM : TransformerLM<Phi3ForCausalLM, Phi3Model> {
  explicit Phi3ForCausalLM(const Phi3Config& config);
};

}  // namespace gradatim::nn

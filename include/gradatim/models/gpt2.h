// GPT-2.
#pragma once

#include <gradatim/models/causal_lm.h>
#include <gradatim/nn.h>

namespace gradatim::nn {

struct GPT2Config {
  std::int64_t vocab_size = 50257;
  std::int64_t n_positions = 1024;
  std::int64_t n_embd = 768;
  std::int64_t n_layer = 12;
  std::int64_t n_head = 12;
  // By default, 4 * n_embd.
  std::optional<std::int64_t> n_inner;
  bool tie_word_embeddings = true;
  double layer_norm_epsilon = 1e-5;
  double embd_pdrop = 0.1;
  double attn_pdrop = 0.1;
  double resid_pdrop = 0.1;
  double initializer_range = 0.02;
  // Runs the layers with `scan_layers`.
  bool scan_layers = false;
};

// A linear layer whose weight is stored the other way round, which transformers calls Conv1D.
struct GPT2Linear : Module<GPT2Linear> {
  GPT2Linear(std::int64_t in_features, std::int64_t out_features, double init_std);
  Tensor forward(const Tensor& x) const;

  Parameter weight;  // [in, out], or undefined once `quantized` has taken its place
  Parameter bias;
  std::optional<LoraAdapter> adapter;
  std::optional<Nf4Weight> quantized;  // [out, in], as in bitsandbytes
  void fields(auto& visit) {
    visit("weight", weight);
    visit("nf4", quantized);
    visit("bias", bias);
    visit("", adapter);
  }
};

struct GPT2Attention : Module<GPT2Attention> {
  explicit GPT2Attention(const GPT2Config& config);
  Tensor forward(const Tensor& x, const TokenLayout& layout = {});

  std::int64_t head_dim;
  double attn_pdrop;
  GPT2Linear c_attn, c_proj;
  Dropout resid_dropout;
  KeyValueCache cache;
  void fields(auto& visit) {
    visit("head_dim", head_dim);
    visit("attn_pdrop", attn_pdrop);
    visit("c_attn", c_attn);
    visit("c_proj", c_proj);
    visit("resid_dropout", resid_dropout);
    visit("cache", cache);
  }
};

struct GPT2MLP : Module<GPT2MLP> {
  explicit GPT2MLP(const GPT2Config& config);
  Tensor forward(const Tensor& x);

  GPT2Linear c_fc, c_proj;
  Dropout dropout;
  void fields(auto& visit) {
    visit("c_fc", c_fc);
    visit("c_proj", c_proj);
    visit("dropout", dropout);
  }
};

struct GPT2Block : Module<GPT2Block> {
  explicit GPT2Block(const GPT2Config& config);
  Tensor forward(const Tensor& x, const TokenLayout& layout = {});

  LayerNorm ln_1;
  GPT2Attention attn;
  LayerNorm ln_2;
  GPT2MLP mlp;
  void fields(auto& visit) {
    visit("ln_1", ln_1);
    visit("attn", attn);
    visit("ln_2", ln_2);
    visit("mlp", mlp);
  }
};

struct GPT2Model : Module<GPT2Model> {
  explicit GPT2Model(const GPT2Config& config);
  Tensor forward(const Tensor& tokens, const TokenLayout& layout = {});

  Embedding wte, wpe;
  Dropout drop;
  std::vector<GPT2Block> h;
  LayerNorm ln_f;
  bool scans_layers;
  void fields(auto& visit) {
    visit("wte", wte);
    visit("wpe", wpe);
    visit("drop", drop);
    visit("h", h);
    visit("ln_f", ln_f);
    visit("scans_layers", scans_layers);
  }
};

struct GPT2LMHeadModel : Module<GPT2LMHeadModel, CausalLM> {
  explicit GPT2LMHeadModel(const GPT2Config& config);

  GPT2Model transformer;
  Linear lm_head;
  void fields(auto& visit) {
    visit("transformer", transformer);
    visit("lm_head", lm_head);
  }

 private:
  Tensor hidden_states(const Tensor& tokens) override { return transformer(tokens); }
  Tensor hidden_states_in(const TokenLayout& layout, const Tensor& tokens) override {
    return transformer(tokens, layout.compact());
  }
  Tensor head() const override { return lm_head.weight; }
  std::vector<KeyValueCache*> caches() override;
};

}  // namespace gradatim::nn

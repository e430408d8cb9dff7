// What Llama and the families that descend from it have in common.
#pragma once

#include <gradatim/models/rope.h>
#include <gradatim/nn.h>

#include <algorithm>

namespace gradatim::nn {

enum class LayerType : std::uint8_t { full_attention, sliding_attention, linear_attention };

// The defaults are Llama's.
struct TransformerConfig {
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
  // Runs each stretch of alike layers with `scan_layers`.
  bool scan_layers = false;
  // In a Llama, normalizes each head's queries and keys, as Qwen3 does.
  bool qk_norm = false;
  // In a Llama, the indices of the layers that rotate nothing, as every fourth of SmolLM3's.
  std::vector<std::int64_t> layers_without_rope;
  // The part of each head that is rotated.
  double partial_rotary_factor = 1;
  // How many tokens each one sees in a sliding layer, itself included.
  std::optional<std::int64_t> sliding_window;
  // One for each layer. By default all slide if there is a window, as in Mistral.
  std::vector<LayerType> layer_types;

  // These fill in the defaults, and throw if the settings disagree.
  std::int64_t head_width() const;
  std::int64_t key_value_heads() const;
  std::int64_t rotary_width() const;
  LayerType layer_type(std::int64_t layer) const;
  // Of all the heads together.
  std::int64_t query_width() const { return num_attention_heads * head_width(); }
  std::int64_t key_width() const { return key_value_heads() * head_width(); }
};

// The part of an attention layer that has no weights: causal attention, through a cache when it
// decodes.
struct CausalAttention : Module<CausalAttention> {
  CausalAttention(const TransformerConfig& config, std::int64_t layer,
                  std::optional<double> scale = {});
  // [batch, length, heads * head_dim] to [batch, length, heads, head_dim].
  Tensor split_heads(const Tensor& x) const;
  // Takes heads that are split, and gives them joined.
  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const TokenLayout& layout);

  AttentionOptions options;
  KeyValueCache cache;
  void fields(auto& visit) {
    visit("options", options);
    visit("cache", cache);
  }
};

// An RMSNorm that scales by 1 + weight, whose weight therefore starts at zero.
struct ZeroCenteredRMSNorm : Module<ZeroCenteredRMSNorm> {
  ZeroCenteredRMSNorm(std::int64_t width, double eps);
  Tensor forward(const Tensor& x) const;

  Parameter weight;
  double eps;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("eps", eps);
  }
};

// The embeddings, the layers and the last norm. `Self` defines `forward`.
template <class Self, class Settings, class Layer, class Norm>
struct TransformerModel : Module<Self> {
  using Config = Settings;

  explicit TransformerModel(const Config& c)
      : rotary_emb(c.rotary_width(), c.rope_theta, c.rope_scaling),
        embed_tokens(c.vocab_size, c.hidden_size,
                     {.padding_index = c.pad_token_id, .init_std = c.initializer_range}),
        norm(c.hidden_size, c.rms_norm_eps),
        scans_layers(c.scan_layers) {
    for (std::int64_t i = 0; i < c.num_hidden_layers; ++i) layers.emplace_back(c, i);
  }

  RotaryEmbedding rotary_emb;
  Embedding embed_tokens;
  std::vector<Layer> layers;
  Norm norm;
  bool scans_layers;
  void fields(auto& visit) {
    visit("rotary_emb", rotary_emb);
    visit("embed_tokens", embed_tokens);
    visit("layers", layers);
    visit("norm", norm);
    visit("scans_layers", scans_layers);
  }

 protected:
  // Means `for (Layer& layer : layers) x = layer(x, rotations, layout);`. Only neighbours of one
  // `kind()` can share a scan, and no scan can write their caches.
  Tensor through_layers(Tensor x, const auto& rotations, const TokenLayout& layout) {
    if (!scans_layers || layout.cached) {
      for (Layer& layer : layers) x = layer(x, rotations, layout);
      return x;
    }
    for (auto first = layers.begin(); first != layers.end();) {
      const auto differs = [&](const Layer& layer) { return layer.kind() != first->kind(); };
      std::span alike(first, std::find_if(first, layers.end(), differs));
      x = scan_layers(alike, x, rotations, layout);
      first += std::ssize(alike);
    }
    return x;
  }
};

// A TransformerModel and the head after it.
template <class Self, class Model>
struct TransformerLM : Module<Self, CausalLM> {
  explicit TransformerLM(const typename Model::Config& config)
      : model(config),
        lm_head(config.hidden_size, config.vocab_size,
                {.bias = false, .init_std = config.initializer_range}) {
    if (config.tie_word_embeddings) lm_head.weight.tie(model.embed_tokens.weight);
  }

  std::optional<std::int64_t> short_context() const override {
    return model.rotary_emb.short_context;
  }

  Model model;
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
  std::vector<KeyValueCache*> caches() override {
    std::vector<KeyValueCache*> all;
    for (const auto& [path, module] : model.named_modules()) {
      if (auto* layer = dynamic_cast<CausalAttention*>(module)) all.push_back(&layer->cache);
    }
    return all;
  }
};

}  // namespace gradatim::nn

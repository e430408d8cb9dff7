#include <gradatim/models/llama.h>
#include <gradatim/ops.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/decoder.h"
#include "nn/require.h"

namespace gradatim::nn {
namespace {

std::int64_t head_width(const LlamaConfig& config) {
  require(config.num_attention_heads > 0, "Llama: num_attention_heads is ",
          config.num_attention_heads, ", but must be positive");
  const auto width = config.head_dim.value_or(config.hidden_size / config.num_attention_heads);
  require(width > 0 && width % 2 == 0, "Llama: head_dim is ", width,
          ", but must be positive and even");
  return width;
}

std::int64_t key_value_heads(const LlamaConfig& config) {
  const auto heads = config.num_key_value_heads.value_or(config.num_attention_heads);
  require(heads > 0 && config.num_attention_heads % heads == 0, "Llama: num_key_value_heads (",
          heads, ") must divide num_attention_heads (", config.num_attention_heads, ")");
  return heads;
}

Linear projection(const LlamaConfig& config, std::int64_t in, std::int64_t out, bool bias) {
  return {in, out, {.bias = bias, .init_std = config.initializer_range}};
}

double scale_frequency(double frequency, const RopeScaling& scaling) {
  if (scaling.type == RopeScaling::Type::none) return frequency;
  const double slowed = frequency / scaling.factor;
  if (scaling.type == RopeScaling::Type::linear) return slowed;
  // Llama 3 keeps the features that turn often within the original context, slows those that turn
  // seldom, and blends the ones between.
  const auto context = static_cast<double>(scaling.original_max_position_embeddings);
  const double turns = context * frequency / (2 * std::numbers::pi);
  const double kept =
      (turns - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor);
  return std::lerp(slowed, frequency, std::clamp(kept, 0.0, 1.0));
}

// Turns feature i of x[batch, length, heads, head_dim] together with feature i + head_dim / 2.
Tensor rotate(const Tensor& x, const Rotation& by) {
  const std::vector<Tensor> half = chunk(x, 2, -1);
  return concat({half[0] * by.cos - half[1] * by.sin, half[1] * by.cos + half[0] * by.sin}, -1);
}

}  // namespace

LlamaRotaryEmbedding::LlamaRotaryEmbedding(const LlamaConfig& config) {
  const std::int64_t pairs = head_width(config) / 2;
  std::vector<float> frequencies;
  for (std::int64_t i = 0; i < pairs; ++i) {
    const double exponent = static_cast<double>(i) / static_cast<double>(pairs);
    const double frequency = std::pow(config.rope_theta, -exponent);
    frequencies.push_back(static_cast<float>(scale_frequency(frequency, config.rope_scaling)));
  }
  inv_freq = tensor(frequencies, {pairs});
}

Rotation LlamaRotaryEmbedding::forward(const Tensor& positions) const {
  const Tensor angles = unsqueeze(unsqueeze(positions, -1), -1) * inv_freq;
  return {cos(angles), sin(angles)};
}

LlamaAttention::LlamaAttention(const LlamaConfig& c)
    : head_dim(head_width(c)),
      attention_dropout(c.attention_dropout),
      q_proj(projection(c, c.hidden_size, c.num_attention_heads * head_dim, c.qkv_bias)),
      k_proj(projection(c, c.hidden_size, key_value_heads(c) * head_dim, c.qkv_bias)),
      v_proj(projection(c, c.hidden_size, key_value_heads(c) * head_dim, c.qkv_bias)),
      o_proj(projection(c, c.num_attention_heads * head_dim, c.hidden_size, c.output_bias)),
      cache{.heads = key_value_heads(c), .head_dim = head_dim} {
  if (!c.qk_norm) return;
  q_norm.emplace(head_dim, c.rms_norm_eps);
  k_norm.emplace(head_dim, c.rms_norm_eps);
}

Tensor LlamaAttention::forward(const Tensor& x, const Rotation& rotation,
                               const TokenLayout& layout) {
  const Shape by_head{x.size(0), x.size(1), -1, head_dim};
  const auto rotated_heads = [&](const Linear& linear, const std::optional<RMSNorm>& norm) {
    const Tensor heads = reshape(linear(x), by_head);
    return rotate(norm ? (*norm)(heads) : heads, rotation);
  };
  const Tensor query = rotated_heads(q_proj, q_norm);
  const Tensor key = rotated_heads(k_proj, k_norm);
  const Tensor value = reshape(v_proj(x), by_head);
  const Tensor heads = attend(transpose(query, 1, 2), transpose(key, 1, 2), transpose(value, 1, 2),
                              layout, cache, training() ? attention_dropout : 0);
  return o_proj(reshape(transpose(heads, 1, 2), {x.size(0), x.size(1), -1}));
}

LlamaMLP::LlamaMLP(const LlamaConfig& c)
    : gate_proj(projection(c, c.hidden_size, c.intermediate_size, c.mlp_bias)),
      up_proj(projection(c, c.hidden_size, c.intermediate_size, c.mlp_bias)),
      down_proj(projection(c, c.intermediate_size, c.hidden_size, c.mlp_bias)) {}

Tensor LlamaMLP::forward(const Tensor& x) {
  const Tensor gate = silu(gate_proj(x));
  return down_proj(gate * up_proj(x));
}

LlamaDecoderLayer::LlamaDecoderLayer(const LlamaConfig& c)
    : self_attn(c),
      mlp(c),
      input_layernorm(c.hidden_size, c.rms_norm_eps),
      post_attention_layernorm(c.hidden_size, c.rms_norm_eps) {}

Tensor LlamaDecoderLayer::forward(const Tensor& x, const Rotation& rotation,
                                  const TokenLayout& layout) {
  const Tensor h = x + self_attn(input_layernorm(x), rotation, layout);
  return h + mlp(post_attention_layernorm(h));
}

LlamaModel::LlamaModel(const LlamaConfig& c)
    : rotary_emb(c),
      embed_tokens(c.vocab_size, c.hidden_size,
                   {.padding_index = c.pad_token_id, .init_std = c.initializer_range}),
      norm(c.hidden_size, c.rms_norm_eps),
      scans_layers(c.scan_layers) {
  for (std::int64_t i = 0; i < c.num_hidden_layers; ++i) layers.emplace_back(c);
}

Tensor LlamaModel::forward(const Tensor& tokens, const TokenLayout& layout) {
  const Rotation rotation = rotary_emb(positions_of(tokens, layout));
  Tensor x = look_up(embed_tokens, tokens);
  // A scan cannot write the layers' caches.
  if (scans_layers && !layout.cached) return norm(scan_layers(layers, x, rotation, layout));
  for (LlamaDecoderLayer& layer : layers) x = layer(x, rotation, layout);
  return norm(x);
}

LlamaForCausalLM::LlamaForCausalLM(const LlamaConfig& c)
    : model(c), lm_head(projection(c, c.hidden_size, c.vocab_size, /*bias=*/false)) {
  if (c.tie_word_embeddings) lm_head.weight.tie(model.embed_tokens.weight);
}

std::vector<KeyValueCache*> LlamaForCausalLM::caches() {
  std::vector<KeyValueCache*> all;
  all.reserve(model.layers.size());
  for (LlamaDecoderLayer& layer : model.layers) all.push_back(&layer.self_attn.cache);
  return all;
}

}  // namespace gradatim::nn

#include <gradatim/models/transformer.h>

#include "nn/decoder.h"
#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim::nn {

std::int64_t TransformerConfig::head_width() const {
  require(num_attention_heads > 0, "num_attention_heads is ", num_attention_heads,
          ", but must be positive");
  const auto width = head_dim.value_or(hidden_size / num_attention_heads);
  require(width > 0 && width % 2 == 0, "head_dim is ", width, ", but must be positive and even");
  return width;
}

std::int64_t TransformerConfig::key_value_heads() const {
  const auto heads = num_key_value_heads.value_or(num_attention_heads);
  require(heads > 0 && num_attention_heads % heads == 0, "num_key_value_heads (", heads,
          ") must divide num_attention_heads (", num_attention_heads, ")");
  return heads;
}

std::int64_t TransformerConfig::rotary_width() const {
  require(partial_rotary_factor <= 1, "partial_rotary_factor is ", partial_rotary_factor,
          ", but must be at most 1");
  return static_cast<std::int64_t>(static_cast<double>(head_width()) * partial_rotary_factor);
}

LayerType TransformerConfig::layer_type(std::int64_t layer) const {
  if (layer_types.empty())
    return sliding_window ? LayerType::sliding_attention : LayerType::full_attention;
  require(std::ssize(layer_types) == num_hidden_layers, "layer_types has ", layer_types.size(),
          " entries, but num_hidden_layers is ", num_hidden_layers);
  return layer_types.at(layer);
}

CausalAttention::CausalAttention(const TransformerConfig& c, std::int64_t layer,
                                 std::optional<double> scale)
    : options{.dropout = c.attention_dropout, .scale = scale},
      cache{.heads = c.key_value_heads(), .head_dim = c.head_width()} {
  const LayerType type = c.layer_type(layer);
  require(type != LayerType::linear_attention, "layer ", layer,
          " is of type linear_attention, which this model does not have");
  if (type != LayerType::sliding_attention) return;
  require(c.sliding_window > 0, "layer ", layer, " slides, so it needs a positive sliding_window");
  options.window = c.sliding_window;
}

Tensor CausalAttention::split_heads(const Tensor& x) const {
  return reshape(x, {x.size(0), x.size(1), -1, cache.head_dim});
}

Tensor CausalAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                const TokenLayout& layout) {
  AttentionOptions now = options;
  if (!training()) now.dropout = 0;
  const Tensor heads = attend(transpose(query, 1, 2), transpose(key, 1, 2), transpose(value, 1, 2),
                              layout, cache, now);
  return reshape(transpose(heads, 1, 2), {query.size(0), query.size(1), -1});
}

ZeroCenteredRMSNorm::ZeroCenteredRMSNorm(std::int64_t width, double eps)
    : weight(zeros({width})), eps(eps) {}

Tensor ZeroCenteredRMSNorm::forward(const Tensor& x) const {
  return rms_norm(x, 1 + widen(weight), eps);
}

}  // namespace gradatim::nn

#include <gradatim/compiler.h>
#include <gradatim/models/qwen3_5.h>

#include <cmath>

#include "nn/decoder.h"
#include "nn/delta_rule.h"
#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim::nn {
namespace {

std::int64_t delta_key_width(const Qwen35Config& c) {
  return c.linear_num_key_heads * c.linear_key_head_dim;
}

std::int64_t delta_value_width(const Qwen35Config& c) {
  return c.linear_num_value_heads * c.linear_value_head_dim;
}

Tensor unit_length(const Tensor& x) { return x * rsqrt(sum(square(x), -1, true) + 1e-6); }

// Each of the heads of x[batch, length, heads, width] serves several neighbours among `count`.
Tensor repeat_heads(const Tensor& x, std::int64_t count) {
  const Shape grouped{x.size(0), x.size(1), x.size(2), count / x.size(2), x.size(3)};
  return reshape(broadcast_to(unsqueeze(x, 3), grouped), {x.size(0), x.size(1), count, -1});
}

}  // namespace

ShortConvolution::ShortConvolution(std::int64_t channels, std::int64_t window, double init_std)
    : weight(randn({channels, 1, window}) * init_std), cache{.shape = {window - 1, channels}} {}

Tensor ShortConvolution::forward(const Tensor& x, const TokenLayout& layout) {
  const std::int64_t reach = weight.size(2) - 1;
  const std::int64_t length = x.size(1);
  const Tensor with_past = layout.cached ? concat({cache.state, x}, 1) : pad(x, 1, reach, 0);
  if (layout.cached) cache.state = slice(with_past, 1, length, length + reach);
  const Tensor taps = transpose(squeeze(weight, 1));
  Tensor y = x * select(taps, 0, reach);
  for (std::int64_t back = 1; back <= reach; ++back) {
    Tensor earlier = slice(with_past, 1, reach - back, reach - back + length);
    if (layout.positions.defined())
      earlier = where(unsqueeze(layout.positions, -1) >= back, earlier, 0);
    y += earlier * select(taps, 0, reach - back);
  }
  return y;
}

GatedDeltaNet::GatedDeltaNet(const Qwen35Config& c)
    : key_heads(c.linear_num_key_heads),
      in_proj_qkv(projection(c, c.hidden_size, 2 * delta_key_width(c) + delta_value_width(c))),
      in_proj_z(projection(c, c.hidden_size, delta_value_width(c))),
      in_proj_b(projection(c, c.hidden_size, c.linear_num_value_heads)),
      in_proj_a(projection(c, c.hidden_size, c.linear_num_value_heads)),
      out_proj(projection(c, delta_value_width(c), c.hidden_size)),
      conv1d(2 * delta_key_width(c) + delta_value_width(c), c.linear_conv_kernel_dim,
             c.initializer_range),
      dt_bias(ones({c.linear_num_value_heads})),
      a_log(log(0.01 + 15.99 * rand({c.linear_num_value_heads}))),
      norm(c.linear_value_head_dim, c.rms_norm_eps),
      cache{.shape = {c.linear_num_value_heads, c.linear_key_head_dim, c.linear_value_head_dim}} {
  require(key_heads > 0 && c.linear_num_value_heads % key_heads == 0, "linear_num_key_heads (",
          key_heads, ") must divide linear_num_value_heads (", c.linear_num_value_heads, ")");
}

Tensor GatedDeltaNet::forward(const Tensor& x, const TokenLayout& layout) {
  const std::int64_t heads = cache.shape[0];
  const std::int64_t key_width = key_heads * cache.shape[1];
  const auto split = [&](const Tensor& joined, std::int64_t count) {
    return reshape(joined, {x.size(0), x.size(1), count, -1});
  };
  const Tensor qkv = silu(conv1d(in_proj_qkv(x), layout));
  const Tensor query = unit_length(split(slice(qkv, -1, 0, key_width), key_heads));
  const Tensor key = unit_length(split(slice(qkv, -1, key_width, 2 * key_width), key_heads));
  const Tensor positions = positions_of(x, layout);
  const auto [read, state] =
      gated_delta_rule({.query = repeat_heads(query / std::sqrt(query.size(-1)), heads),
                        .key = repeat_heads(key, heads),
                        .value = split(slice(qkv, -1, 2 * key_width, qkv.size(-1)), heads),
                        .beta = sigmoid(in_proj_b(x)),
                        .log_decay = -exp(widen(a_log)) * softplus(in_proj_a(x) + dt_bias),
                        .positions = positions},
                       layout.cached ? Tensor(cache.state) : Tensor());
  if (layout.cached) {
    const Tensor first = select(positions, 0, 0);
    check((first == 0) | (first == reached.state),
          "decode: a recurrent model starts at position 0, or where its last call ended");
    reached.state = zeros_like(reached.state) + first + x.size(1);
    cache.state = state;
  }
  const Tensor gated = norm(read) * silu(split(in_proj_z(x), heads));
  return out_proj(reshape(gated, {x.size(0), x.size(1), -1}));
}

Qwen35Attention::Qwen35Attention(const Qwen35Config& c, std::int64_t layer)
    : attn(c, layer),
      q_proj(projection(c, c.hidden_size, 2 * c.query_width(), c.qkv_bias)),
      k_proj(projection(c, c.hidden_size, c.key_width(), c.qkv_bias)),
      v_proj(projection(c, c.hidden_size, c.key_width(), c.qkv_bias)),
      o_proj(projection(c, c.query_width(), c.hidden_size, c.output_bias)),
      q_norm(c.head_width(), c.rms_norm_eps),
      k_norm(c.head_width(), c.rms_norm_eps) {}

Tensor Qwen35Attention::forward(const Tensor& x, const Rotation& rotation,
                                const TokenLayout& layout) {
  const std::vector<Tensor> query_and_gate =
      chunk(reshape(q_proj(x), {x.size(0), x.size(1), -1, 2 * attn.cache.head_dim}), 2, -1);
  const Tensor query = rotate(q_norm(query_and_gate[0]), rotation);
  const Tensor key = rotate(k_norm(attn.split_heads(k_proj(x))), rotation);
  const Tensor read = attn(query, key, attn.split_heads(v_proj(x)), layout);
  return o_proj(reshape(attn.split_heads(read) * sigmoid(query_and_gate[1]), read.shape()));
}

Qwen35DecoderLayer::Qwen35DecoderLayer(const Qwen35Config& c, std::int64_t layer)
    : mlp(c),
      input_layernorm(c.hidden_size, c.rms_norm_eps),
      post_attention_layernorm(c.hidden_size, c.rms_norm_eps) {
  if (c.layer_type(layer) == LayerType::linear_attention) {
    linear_attn.emplace(c);
  } else {
    self_attn.emplace(c, layer);
  }
}

Tensor Qwen35DecoderLayer::forward(const Tensor& x, const Rotation& rotation,
                                   const TokenLayout& layout) {
  const Tensor normed = input_layernorm(x);
  const Tensor h = x + (linear_attn ? (*linear_attn)(normed, layout)
                                    : self_attn.value()(normed, rotation, layout));
  return h + mlp(post_attention_layernorm(h));
}

Qwen35TextModel::Qwen35TextModel(const Config& config) : TransformerModel(config) {}

Tensor Qwen35TextModel::forward(const Tensor& tokens, const TokenLayout& layout) {
  const Rotation rotation = rotary_emb(tokens, layout);
  return norm(through_layers(look_up(embed_tokens, tokens), rotation, layout));
}

Qwen35ForCausalLM::Qwen35ForCausalLM(const Qwen35Config& config) : TransformerLM(config) {}

std::vector<RecurrentCache*> Qwen35ForCausalLM::recurrent_caches() {
  std::vector<RecurrentCache*> all;
  for (Qwen35DecoderLayer& layer : model.layers) {
    if (std::optional<GatedDeltaNet>& net = layer.linear_attn)
      all.insert(all.end(), {&net->conv1d.cache, &net->cache, &net->reached});
  }
  return all;
}

}  // namespace gradatim::nn

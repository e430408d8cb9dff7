#include <gradatim/models/gpt2.h>
#include <gradatim/ops.h>

#include <cmath>

#include "nn/adapted.h"
#include "nn/decoder.h"
#include "nn/require.h"

namespace gradatim::nn {
namespace {

std::int64_t head_width(const GPT2Config& config) {
  require(config.n_head > 0 && config.n_embd % config.n_head == 0, "GPT-2: n_head (", config.n_head,
          ") must divide n_embd (", config.n_embd, ")");
  return config.n_embd / config.n_head;
}

std::int64_t inner_width(const GPT2Config& config) {
  return config.n_inner.value_or(4 * config.n_embd);
}

// Layers that add to the residual stream start smaller, so that depth does not widen it.
double residual_std(const GPT2Config& config) {
  return config.initializer_range / std::sqrt(2 * static_cast<double>(config.n_layer));
}

}  // namespace

GPT2Linear::GPT2Linear(std::int64_t in_features, std::int64_t out_features, double init_std)
    : weight(randn({in_features, out_features}) * init_std), bias(zeros({out_features})) {}

Tensor GPT2Linear::forward(const Tensor& x) const {
  const Tensor product = quantized ? linear(x, quantized->dequantize()) : matmul(x, weight);
  return adapted(product + bias, x, adapter, training());
}

GPT2Attention::GPT2Attention(const GPT2Config& c)
    : head_dim(head_width(c)),
      attn_pdrop(c.attn_pdrop),
      c_attn(c.n_embd, 3 * c.n_embd, c.initializer_range),
      c_proj(c.n_embd, c.n_embd, residual_std(c)),
      resid_dropout(c.resid_pdrop),
      cache{.heads = c.n_head, .head_dim = head_dim} {}

Tensor GPT2Attention::forward(const Tensor& x, const TokenLayout& layout) {
  std::vector<Tensor> qkv = chunk(c_attn(x), 3, -1);
  for (Tensor& part : qkv) {
    part = transpose(reshape(part, {x.size(0), x.size(1), -1, head_dim}), 1, 2);
  }
  const Tensor heads =
      attend(qkv[0], qkv[1], qkv[2], layout, cache, {.dropout = training() ? attn_pdrop : 0});
  return resid_dropout(c_proj(reshape(transpose(heads, 1, 2), x.shape())));
}

GPT2MLP::GPT2MLP(const GPT2Config& c)
    : c_fc(c.n_embd, inner_width(c), c.initializer_range),
      c_proj(inner_width(c), c.n_embd, residual_std(c)),
      dropout(c.resid_pdrop) {}

Tensor GPT2MLP::forward(const Tensor& x) { return dropout(c_proj(gelu_tanh(c_fc(x)))); }

GPT2Block::GPT2Block(const GPT2Config& c)
    : ln_1(c.n_embd, c.layer_norm_epsilon), attn(c), ln_2(c.n_embd, c.layer_norm_epsilon), mlp(c) {}

Tensor GPT2Block::forward(const Tensor& x, const TokenLayout& layout) {
  const Tensor h = x + attn(ln_1(x), layout);
  return h + mlp(ln_2(h));
}

GPT2Model::GPT2Model(const GPT2Config& c)
    : wte(c.vocab_size, c.n_embd, {.init_std = c.initializer_range}),
      wpe(c.n_positions, c.n_embd, {.init_std = c.initializer_range}),
      drop(c.embd_pdrop),
      ln_f(c.n_embd, c.layer_norm_epsilon),
      scans_layers(c.scan_layers) {
  for (std::int64_t i = 0; i < c.n_layer; ++i) h.emplace_back(c);
}

Tensor GPT2Model::forward(const Tensor& tokens, const TokenLayout& layout) {
  const std::int64_t length = tokens.size(1);
  require(length <= wpe.weight.shape()[0], "GPT-2: ", length, " tokens do not fit in n_positions (",
          wpe.weight.shape()[0], ")");
  Tensor x = drop(look_up(wte, tokens) + look_up(wpe, positions_of(tokens, layout)));
  // A scan cannot write the layers' caches.
  if (scans_layers && !layout.cached) return ln_f(scan_layers(h, x, layout));
  for (GPT2Block& block : h) x = block(x, layout);
  return ln_f(x);
}

GPT2LMHeadModel::GPT2LMHeadModel(const GPT2Config& c)
    : transformer(c),
      lm_head(c.n_embd, c.vocab_size, {.bias = false, .init_std = c.initializer_range}) {
  if (c.tie_word_embeddings) lm_head.weight.tie(transformer.wte.weight);
}

std::vector<KeyValueCache*> GPT2LMHeadModel::caches() {
  std::vector<KeyValueCache*> all;
  all.reserve(transformer.h.size());
  for (GPT2Block& block : transformer.h) all.push_back(&block.attn.cache);
  return all;
}

}  // namespace gradatim::nn

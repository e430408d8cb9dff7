#include <gradatim/models/causal_lm.h>
#include <gradatim/ops.h>

#include <algorithm>

#include "nn/require.h"

namespace gradatim::nn {
namespace {

void check_tokens(const Tensor& tokens) {
  require(tokens.rank() == 2 && tokens.numel() > 0,
          "a language model takes tokens of shape [batch,length], at least one, but got ",
          tokens.shape());
}

bool is_index(const Tensor& x) { return x.dtype() == DType::i64 || x.dtype() == DType::i32; }

// Two tokens are of one document if they agree on where in the row it starts.
TokenLayout packed(const Tensor& positions) {
  const Tensor starts = arange(positions.size(1)) - positions;
  const Tensor by_key = reshape(starts, {starts.size(0), 1, 1, -1});
  return {.positions = positions, .mask = transpose(by_key, 2, 3) == by_key, .documents = starts};
}

// A token sees the places in the cache up to its own. The later ones hold nothing of its text.
TokenLayout cached(const Tensor& position, std::int64_t length, std::int64_t capacity) {
  const Tensor positions = position + arange(length);
  return {.positions = positions,
          .mask = arange(capacity) <= unsqueeze(positions, 1),
          .cached = true,
          .capacity = capacity};
}

// Shifting the labels, and not the hidden states, leaves the large operand contiguous.
Tensor next_labels(const Tensor& labels, const Tensor& positions) {
  const std::int64_t ignored = CrossEntropyOptions().ignore_index;
  Tensor targets = astype(labels, DType::i64);
  if (positions.defined()) targets = where(positions == 0, ignored, targets);
  return pad(slice(targets, -1, 1, labels.size(-1)), -1, 0, 1, ignored);
}

Buffer resized(const Buffer& old, const Shape& shape) {
  const std::int64_t capacity = shape[2];
  if (capacity == 0) return {};
  if (!old.defined() || old.size(0) != shape[0]) return Buffer(zeros(shape));
  const std::int64_t kept = std::min(old.size(2), capacity);
  return Buffer(pad(slice(old, 2, 0, kept), 2, 0, capacity - kept));
}

}  // namespace

Tensor CausalLM::hidden_states_in(const TokenLayout& /*layout*/, const Tensor& /*tokens*/) {
  detail::reject_here(class_name() + " takes no positions; override hidden_states_in to use them");
}

Tensor CausalLM::hidden_states_of_rows(const Tensor& tokens, const Tensor& positions) {
  check_tokens(tokens);
  if (!positions.defined()) return hidden_states(tokens);
  require(is_index(positions) && positions.shape() == tokens.shape(), "the positions are ",
          to_string(positions.dtype()), positions.shape(),
          ", but must be integers shaped like the tokens, ", tokens.shape());
  return hidden_states_in(packed(positions), tokens);
}

Tensor CausalLM::forward(const Tensor& tokens, const Tensor& positions) {
  const Tensor hidden = hidden_states_of_rows(tokens, positions);
  const Scope scope("lm_head");
  return linear(hidden, head());
}

Tensor CausalLM::loss(const Input& tokens, const Tensor& labels, const Tensor& positions,
                      Reduction reduction) {
  const ModuleScope call(*this, tokens.site);
  const auto body = [&] { return hidden_states_of_rows(tokens, positions); };
  const Tensor hidden = is_checkpointed() ? checkpoint(body, tokens.site)() : body();
  const Scope scope("lm_head");
  const Tensor targets = next_labels(labels, positions);
  return linear_cross_entropy(hidden, head(), targets, {.reduction = reduction});
}

Score CausalLM::score(const Input& tokens, const Tensor& labels, const Tensor& positions) {
  const ModuleScope call(*this, tokens.site);
  const Tensor hidden = hidden_states_of_rows(tokens, positions);
  const Scope scope("lm_head");
  return linear_score(hidden, head(), next_labels(labels, positions));
}

void CausalLM::resize_cache(std::int64_t batch, std::int64_t capacity) {
  const std::vector<KeyValueCache*> all = caches();
  require(!all.empty(), class_name(), " has no cache; override caches to decode with it");
  require(batch > 0 && capacity >= 0, "a cache cannot hold ", batch, " rows of ", capacity,
          " tokens");
  for (KeyValueCache* cache : all) {
    const Shape shape{batch, cache->heads, capacity, cache->head_dim};
    cache->keys = resized(cache->keys, shape);
    cache->values = resized(cache->values, shape);
  }
  for (RecurrentCache* cache : recurrent_caches()) {
    Shape shape = cache->shape;
    shape.insert(shape.begin(), batch);
    if (capacity == 0) {
      cache->state = Buffer();
    } else if (!cache->state.defined() || cache->state.size(0) != batch) {
      cache->state = Buffer(zeros(shape));
    }
  }
}

Tensor CausalLM::decode(const Input& tokens, const Tensor& position) {
  const ModuleScope call(*this, tokens.site);
  check_tokens(tokens);
  require(is_index(position) && position.rank() == 0, "decode: the position is ",
          to_string(position.dtype()), position.shape(), ", but must be an integer of rank 0");
  const std::vector<KeyValueCache*> all = caches();
  require(!all.empty() && all[0]->keys.defined() && all[0]->keys.size(0) == tokens.size(0),
          "decode: there is no cache for a batch of ", tokens.size(0), "; call resize_cache first");
  const Tensor hidden =
      hidden_states_in(cached(position, tokens.size(1), all[0]->keys.size(2)), tokens);
  const Scope scope("lm_head");
  return linear(hidden, head());
}

}  // namespace gradatim::nn

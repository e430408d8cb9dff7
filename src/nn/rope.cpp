#include <gradatim/models/rope.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/decoder.h"
#include "nn/require.h"

namespace gradatim::nn {
namespace {

using RopeType = RopeScaling::Type;

// Llama 3 keeps the features that turn often within the original context, slows those that turn
// seldom, and blends the ones between.
double llama3_kept(double frequency, const RopeScaling& s) {
  const auto context = static_cast<double>(s.original_max_position_embeddings);
  const double turns = context * frequency / (2 * std::numbers::pi);
  return (turns - s.low_freq_factor) / (s.high_freq_factor - s.low_freq_factor);
}

// YaRN does the same, but its blend is linear in the index of the pair.
double yarn_kept(double pair, double pairs, double theta, const RopeScaling& s) {
  const auto pair_that_turns = [&](double turns) {
    const auto context = static_cast<double>(s.original_max_position_embeddings);
    return pairs * std::log(context / (turns * 2 * std::numbers::pi)) / std::log(theta);
  };
  const double fast = pair_that_turns(s.beta_fast);
  const double slow = pair_that_turns(s.beta_slow);
  const double low = std::max(s.truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(s.truncate ? std::ceil(slow) : slow, 2 * pairs - 1);
  return 1 - (pair - low) / (high == low ? 1e-3 : high - low);
}

Tensor frequencies(std::int64_t pairs, double theta, const RopeScaling& s,
                   const std::vector<double>& longrope_factors) {
  require(s.type != RopeType::longrope || std::ssize(longrope_factors) == pairs, "longrope has ",
          longrope_factors.size(), " factors, but needs one for each of the ", pairs, " pairs");
  std::vector<float> all;
  for (std::int64_t i = 0; i < pairs; ++i) {
    const auto pair = static_cast<double>(i);
    const auto count = static_cast<double>(pairs);
    const double plain = std::pow(theta, -pair / count);
    const double slowed = plain / (s.type == RopeType::longrope ? longrope_factors[i] : s.factor);
    const double kept = s.type == RopeType::none     ? 1
                        : s.type == RopeType::llama3 ? llama3_kept(plain, s)
                        : s.type == RopeType::yarn   ? yarn_kept(pair, count, theta, s)
                                                     : 0;
    all.push_back(static_cast<float>(std::lerp(slowed, plain, std::clamp(kept, 0.0, 1.0))));
  }
  return tensor(all, {pairs});
}

// Sharpens attention, which a longer context would flatten.
double default_attention_factor(const RopeScaling& s) {
  const double stretch = std::log(std::max(s.factor, 1.0));
  if (s.type == RopeType::yarn) return 1 + stretch / 10;
  if (s.type != RopeType::longrope) return 1;
  return std::sqrt(1 + stretch / std::log(static_cast<double>(s.original_max_position_embeddings)));
}

// In packed rows, whether each token's document has more than `limit` tokens: whether the token so
// far past its start is still of it.
Tensor is_in_long_document(const Tensor& starts, std::int64_t limit) {
  return gather(pad(starts, 1, 0, limit, -1), 1, starts + limit) == starts;
}

Tensor for_each_pair(const Tensor& by_token) { return unsqueeze(unsqueeze(by_token, -1), -1); }

}  // namespace

Tensor rotate(const Tensor& x, const Rotation& by) {
  const std::int64_t pairs = by.cos.size(-1);
  const Tensor a = slice(x, -1, 0, pairs);
  const Tensor b = slice(x, -1, pairs, 2 * pairs);
  std::vector parts{a * by.cos - b * by.sin, b * by.cos + a * by.sin};
  if (2 * pairs < x.size(-1)) parts.push_back(slice(x, -1, 2 * pairs, x.size(-1)));
  return concat(parts, -1);
}

RotaryEmbedding::RotaryEmbedding(std::int64_t width, double theta, const RopeScaling& scaling)
    : attention_factor(scaling.attention_factor.value_or(default_attention_factor(scaling))) {
  require(width > 0 && width % 2 == 0, "a rotary embedding cannot turn ", width,
          " features of each head; head_dim, times any partial_rotary_factor, must be even");
  inv_freq = frequencies(width / 2, theta, scaling, scaling.short_factor);
  if (scaling.type != RopeType::longrope) return;
  long_inv_freq = frequencies(width / 2, theta, scaling, scaling.long_factor);
  short_context = scaling.original_max_position_embeddings;
}

Rotation RotaryEmbedding::forward(const Tensor& tokens, const TokenLayout& layout) const {
  Tensor chosen = inv_freq;
  if (short_context && (layout.cached ? layout.capacity : tokens.size(1)) > *short_context) {
    chosen = layout.documents.defined()
                 ? where(for_each_pair(is_in_long_document(layout.documents, *short_context)),
                         long_inv_freq, inv_freq)
                 : long_inv_freq;
  }
  const Tensor angles = for_each_pair(positions_of(tokens, layout)) * chosen;
  if (attention_factor == 1) return {cos(angles), sin(angles)};
  return {cos(angles) * attention_factor, sin(angles) * attention_factor};
}

}  // namespace gradatim::nn

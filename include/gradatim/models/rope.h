// Rotary position embeddings, and the ways to stretch them over a longer context.
#pragma once

#include <gradatim/models/causal_lm.h>

namespace gradatim::nn {

// Slows the rotary embedding down, so that a model can read more than it was first trained on.
struct RopeScaling {
  enum class Type : std::uint8_t { none, linear, llama3, yarn, longrope };

  Type type = Type::none;
  double factor = 1;
  // For llama3 alone.
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  std::int64_t original_max_position_embeddings = 8192;
  // Multiplies the rotated features. For yarn and longrope it follows from `factor` by default.
  std::optional<double> attention_factor;
  // For yarn alone.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  // For longrope alone: what divides each frequency, in texts within the original context and in
  // longer ones.
  std::vector<double> short_factor, long_factor;
};

// The angle by which each position turns each pair of features, as [..., 1, pairs].
struct Rotation {
  Tensor cos, sin;
  void fields(auto& visit) {
    visit("cos", cos);
    visit("sin", sin);
  }
};

// Turns feature i of x[batch, length, heads, head_dim] together with feature i + pairs. Features
// past the pairs stay as they are.
Tensor rotate(const Tensor& x, const Rotation& by);

struct RotaryEmbedding : Module<RotaryEmbedding> {
  // `width` features are turned.
  RotaryEmbedding(std::int64_t width, double theta, const RopeScaling& scaling = {});
  Rotation forward(const Tensor& tokens, const TokenLayout& layout = {}) const;

  Tensor inv_freq;
  // With longrope, texts of more than `short_context` tokens have these frequencies.
  Tensor long_inv_freq;
  std::optional<std::int64_t> short_context;
  double attention_factor;
  void fields(auto& visit) {
    visit("inv_freq", inv_freq);
    visit("long_inv_freq", long_inv_freq);
    visit("short_context", short_context);
    visit("attention_factor", attention_factor);
  }
};

}  // namespace gradatim::nn

// The standard layers. Their weights are f32 and start as in PyTorch; random values are computed
// only when first needed, so weights that a checkpoint replaces cost nothing.
#pragma once

#include <gradatim/module.h>

#include <optional>

namespace gradatim::nn {

struct LinearOptions {
  bool bias = true;
  // If set, the weight starts normal with this deviation and the bias at zero. Otherwise both
  // start uniform within 1 / sqrt(in_features) of zero.
  std::optional<double> init_std;
};

// x[..., in] to [..., out].
struct Linear : Module<Linear> {
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) const;

  Parameter weight;  // [out, in]
  Parameter bias;    // [out], or undefined
  void fields(auto& visit) {
    visit("weight", weight);
    visit("bias", bias);
  }
};

struct EmbeddingOptions {
  // A row that starts at zero, and gets no gradient from being looked up.
  std::optional<std::int64_t> padding_index;
  double init_std = 1;
};

// Integer indices[...] to rows [..., width].
struct Embedding : Module<Embedding> {
  Embedding(std::int64_t count, std::int64_t width, const EmbeddingOptions& options = {});
  Tensor forward(const Tensor& indices) const;

  Parameter weight;  // [count, width]
  std::optional<std::int64_t> padding_index;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("padding_index", padding_index);
  }
};

struct RMSNorm : Module<RMSNorm> {
  explicit RMSNorm(std::int64_t width, double eps = 1e-6);
  Tensor forward(const Tensor& x) const;

  Parameter weight;
  double eps;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("eps", eps);
  }
};

struct LayerNorm : Module<LayerNorm> {
  explicit LayerNorm(std::int64_t width, double eps = 1e-5);
  Tensor forward(const Tensor& x) const;

  Parameter weight;
  Parameter bias;
  double eps;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("bias", bias);
    visit("eps", eps);
  }
};

// `dropout` in training mode, and the identity in evaluation mode.
struct Dropout : Module<Dropout> {
  explicit Dropout(double p = 0.5);
  Tensor forward(const Tensor& x) const;

  double p;
  void fields(auto& visit) { visit("p", p); }
};

}  // namespace gradatim::nn

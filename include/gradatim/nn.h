// The standard layers. Their weights are f32 and start as in PyTorch; random values are computed
// only when first needed, so weights that a checkpoint replaces cost nothing.
#pragma once

#include <gradatim/module.h>
#include <gradatim/ops.h>
#include <gradatim/spatial.h>

#include <array>
#include <optional>

namespace gradatim::nn {

struct LinearOptions {
  bool bias = true;
  // If set, the weight starts normal with this deviation and the bias at zero. Otherwise both
  // start uniform within 1 / sqrt(in_features) of zero.
  std::optional<double> init_std;
};

// What `add_lora` gives a linear layer, which then adds scale * B A x to its result. Its parameters
// have the names that PEFT saves them under.
struct LoraAdapter {
  Parameter a;  // [rank, in]
  Parameter b;  // [out, rank]
  double scale = 1;
  double dropout = 0;
  void fields(auto& visit) {
    visit("lora_A.weight", a);
    visit("lora_B.weight", b);
    visit("lora_scale", scale);
    visit("lora_dropout", dropout);
  }
};

// A frozen matrix in 4-bit NormalFloat, as in QLoRA. Each block of 64 elements has its largest
// magnitude as a scale, and each element is that times the nearest of 16 levels.
struct Nf4Weight {
  static constexpr std::int64_t kBlockSize = 64;
  // Quantiles of the normal distribution, as bitsandbytes has them.
  // clang-format off
  static constexpr std::array<float, 16> kLevels = {
      -1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
      -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,
      0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F,
      0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1.0F};
  // clang-format on

  static Nf4Weight quantize(const Tensor& weight);
  // From bytes that each hold the codes of two neighbours, and one f32 scale for each block.
  static Nf4Weight from_bitsandbytes(const Tensor& pairs, const Tensor& absmax, std::int64_t rows,
                                     std::int64_t columns);
  // f32[rows, columns]. A compiled step computes it anew for each product, and never saves it.
  Tensor dequantize() const;

  // The elements, padded to an even number of blocks, are cut in two halves. A byte has a code of
  // the first in its high bits and one of the second in its low bits, so vectors need no shuffle.
  Parameter codes;   // u8[blocks / 2, 64]
  Parameter scales;  // f32[2, blocks / 2, 1]
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  void fields(auto& visit) {
    visit("codes", codes);
    visit("scales", scales);
    visit("rows", rows);
    visit("columns", columns);
  }
};

// x[..., in] to [..., out], as one contraction that keeps the leading axes.
struct Linear : Module<Linear> {
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  Tensor forward(const Tensor& x) const;

  Parameter weight;  // [out, in], or undefined once `quantized` has taken its place
  Parameter bias;    // [out], or undefined
  std::optional<LoraAdapter> adapter;
  std::optional<Nf4Weight> quantized;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("nf4", quantized);
    visit("bias", bias);
    visit("", adapter);
  }
};

// Other frameworks need a second class for a linear layer that flattens nothing.
using EinsumLinear = Linear;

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

// Normalizes each example of x[batch, channels, ...] over each group of its channels.
struct GroupNorm : Module<GroupNorm> {
  GroupNorm(std::int64_t groups, std::int64_t channels, double eps = 1e-5);
  Tensor forward(const Tensor& x) const;

  Parameter weight, bias;
  std::int64_t groups;
  double eps;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("bias", bias);
    visit("groups", groups);
    visit("eps", eps);
  }
};

struct BatchNormOptions {
  double eps = 1e-5;
  // The weight of each batch in the running statistics.
  double momentum = 0.1;
};

// Normalizes each channel of x[batch, channels, ...]: in training mode by the batch's statistics,
// which also move the running ones, and in evaluation mode by those.
struct BatchNorm : Module<BatchNorm> {
  explicit BatchNorm(std::int64_t channels, const BatchNormOptions& options = {});
  Tensor forward(const Tensor& x);

  Parameter weight, bias;
  Buffer running_mean, running_var, num_batches_tracked;
  double eps, momentum;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("bias", bias);
    visit("running_mean", running_mean);
    visit("running_var", running_var);
    visit("num_batches_tracked", num_batches_tracked);
    visit("eps", eps);
    visit("momentum", momentum);
  }
};

// Those of `ConvOptions`, and one more.
struct ConvLayerOptions {
  Extents stride = 1;
  Extents padding = 0;
  Extents dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

// What Conv1d and Conv2d hold.
struct ConvBase : ModuleBase {
  Parameter weight;  // [out, in / groups, window...]
  Parameter bias;    // [out], or undefined
  ConvOptions options;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("bias", bias);
    visit("options", options);
  }
};

struct Conv1d : Module<Conv1d, ConvBase> {
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t window,
         const ConvLayerOptions& settings = {});
  Tensor forward(const Tensor& x) const { return conv1d(x, weight, bias, options); }
};

struct Conv2d : Module<Conv2d, ConvBase> {
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, const Extents& window,
         const ConvLayerOptions& settings = {});
  Tensor forward(const Tensor& x) const { return conv2d(x, weight, bias, options); }
};

// Those of `ConvTransposeOptions`, and one more.
struct ConvTransposeLayerOptions {
  Extents stride = 1;
  Extents padding = 0;
  Extents output_padding = 0;
  Extents dilation = 1;
  std::int64_t groups = 1;
  bool bias = true;
};

// What ConvTranspose1d and ConvTranspose2d hold.
struct ConvTransposeBase : ModuleBase {
  Parameter weight;  // [in, out / groups, window...]
  Parameter bias;    // [out], or undefined
  ConvTransposeOptions options;
  void fields(auto& visit) {
    visit("weight", weight);
    visit("bias", bias);
    visit("options", options);
  }
};

struct ConvTranspose1d : Module<ConvTranspose1d, ConvTransposeBase> {
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t window,
                  const ConvTransposeLayerOptions& settings = {});
  Tensor forward(const Tensor& x) const { return conv_transpose1d(x, weight, bias, options); }
};

struct ConvTranspose2d : Module<ConvTranspose2d, ConvTransposeBase> {
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, const Extents& window,
                  const ConvTransposeLayerOptions& settings = {});
  Tensor forward(const Tensor& x) const { return conv_transpose2d(x, weight, bias, options); }
};

// Multiplies each spatial extent of x[batch, channels, ...] by a factor, rounding down.
struct Upsample : Module<Upsample> {
  explicit Upsample(double factor, InterpolateOptions options = {});
  Tensor forward(const Tensor& x) const;

  double factor;
  InterpolateOptions options;
  void fields(auto& visit) {
    visit("factor", factor);
    visit("options", options);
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

// A model's linear layers, whatever their class and however they hold their weights.
#pragma once

#include <gradatim/nn.h>

namespace gradatim::nn {

// A view of a `Linear` or a `GPT2Linear`.
struct LinearLayer {
  std::string path;
  // Undefined while the layer is quantized.
  Parameter* weight;
  std::optional<Nf4Weight>* quantized;
  std::optional<LoraAdapter>* adapter;
  // Whether `weight` is [in, out]. A quantized weight never is.
  bool is_transposed;

  std::string name() const { return path.substr(path.rfind('.') + 1); }
  // Whether `target` is its path, or the end of that.
  bool is(const std::string& target) const;
  // A language model reads its head's weight without calling the layer.
  bool is_head() const { return is("lm_head"); }
  bool is_quantized() const { return quantized->has_value(); }

  std::int64_t in_features() const;
  std::int64_t out_features() const;
  // That of `weight`, even while it is undefined.
  Shape weight_shape() const;
  // Turns [out, in] into that shape, and back.
  Tensor reoriented(const Tensor& matrix) const;
  // In that shape: the weight or its dequantized form, and the same plus the adapter's term.
  Tensor base_weight() const;
  Tensor merged_weight() const;

  // These give the layer new, frozen parameters, and compute nothing.
  void quantize() const;
  void replace_weight(const Tensor& value) const;
};

std::vector<LinearLayer> linear_layers(ModuleBase& model);

bool has_quantized_layers(ModuleBase& model);

// Quantized weights count by their elements, and tied ones once.
std::int64_t count_parameters(ModuleBase& model);

}  // namespace gradatim::nn

#include "nn/linear_layers.h"

#include <gradatim/models/gpt2.h>

#include <algorithm>

namespace gradatim::nn {

bool LinearLayer::is(const std::string& target) const {
  return path == target || path.ends_with("." + target);
}

std::int64_t LinearLayer::in_features() const {
  return is_quantized() ? (*quantized)->columns : weight->size(is_transposed ? 0 : 1);
}

std::int64_t LinearLayer::out_features() const {
  return is_quantized() ? (*quantized)->rows : weight->size(is_transposed ? 1 : 0);
}

Shape LinearLayer::weight_shape() const {
  return is_transposed ? Shape{in_features(), out_features()}
                       : Shape{out_features(), in_features()};
}

Tensor LinearLayer::reoriented(const Tensor& matrix) const {
  return is_transposed ? transpose(matrix) : matrix;
}

Tensor LinearLayer::base_weight() const {
  return is_quantized() ? reoriented((*quantized)->dequantize()) : weight->value();
}

Tensor LinearLayer::merged_weight() const {
  const std::optional<LoraAdapter>& lora = *adapter;
  if (!lora) return base_weight();
  const Tensor term = reoriented(matmul(lora->b * lora->scale, lora->a));
  return base_weight() + term;
}

void LinearLayer::quantize() const {
  *quantized = Nf4Weight::quantize(reoriented(*weight));
  *weight = Parameter();
}

void LinearLayer::replace_weight(const Tensor& value) const {
  *weight = Parameter(value);
  weight->freeze();
  quantized->reset();
}

std::vector<LinearLayer> linear_layers(ModuleBase& model) {
  std::vector<LinearLayer> layers;
  for (const Named<ModuleBase>& module : model.named_modules()) {
    const auto add = [&](auto* layer, bool is_transposed) {
      if (layer == nullptr) return;
      layers.push_back(
          {module.path, &layer->weight, &layer->quantized, &layer->adapter, is_transposed});
    };
    add(dynamic_cast<Linear*>(module.value), /*is_transposed=*/false);
    add(dynamic_cast<GPT2Linear*>(module.value), /*is_transposed=*/true);
  }
  return layers;
}

bool has_quantized_layers(ModuleBase& model) {
  return std::ranges::any_of(linear_layers(model), &LinearLayer::is_quantized);
}

std::int64_t count_parameters(ModuleBase& model) {
  std::int64_t count = 0;
  for (const Parameter* parameter : model.parameters()) count += parameter->value().numel();
  for (const LinearLayer& layer : linear_layers(model)) {
    if (!layer.is_quantized()) continue;
    const auto& [codes, scales, rows, columns] = **layer.quantized;
    count += rows * columns - codes.value().numel() - scales.value().numel();
  }
  return count;
}

}  // namespace gradatim::nn

#include <gradatim/lora.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "nn/adapted.h"
#include "nn/linear_layers.h"
#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim::nn {
namespace {

std::vector<LinearLayer> adaptable_layers(ModuleBase& model) {
  std::vector<LinearLayer> layers = linear_layers(model);
  std::erase_if(layers, std::mem_fn(&LinearLayer::is_head));
  require(!layers.empty(), "LoRA: ", model.class_name(), " has no linear layer to adapt");
  for (const LinearLayer& layer : layers) {
    require(!layer.adapter->has_value(), "LoRA: the layer '", layer.path,
            "' already has an adapter; call merge_lora first");
  }
  return layers;
}

std::vector<std::string> checked_targets(const std::vector<std::string>& targets,
                                         const std::vector<LinearLayer>& layers) {
  std::set<std::string> names;
  for (const LinearLayer& layer : layers) names.insert(layer.name());
  if (targets.empty()) return {names.begin(), names.end()};

  std::string valid;
  for (const std::string& name : names) valid += (valid.empty() ? "" : ", ") + name;
  for (const std::string& target : targets) {
    require(std::ranges::any_of(layers, [&](const LinearLayer& layer) { return layer.is(target); }),
            "LoRA: the target '", target, "' is not a layer that can be adapted; those are ",
            valid);
  }
  return targets;
}

}  // namespace

Tensor adapted(const Tensor& y, const Tensor& x, const std::optional<LoraAdapter>& adapter,
               bool training) {
  if (!adapter) return y;
  const Tensor input = training && adapter->dropout > 0 ? dropout(x, adapter->dropout) : x;
  // Scaled where it is narrowest.
  return y + in_dtype(linear(linear(input, adapter->a) * adapter->scale, adapter->b), y.dtype());
}

LoraOptions add_lora(ModuleBase& model, const LoraOptions& options) {
  const std::int64_t rank = options.rank;
  const double alpha = options.alpha.value_or(2 * static_cast<double>(rank));
  require(rank > 0, "LoRA: the rank is ", rank, ", but must be positive");
  require(std::isfinite(alpha) && alpha > 0, "LoRA: alpha is ", alpha, ", but must be positive");
  require(options.dropout >= 0 && options.dropout <= 1, "LoRA: the dropout ", options.dropout,
          " is not between 0 and 1");
  const std::vector<LinearLayer> layers = adaptable_layers(model);
  const std::vector<std::string> targets = checked_targets(options.targets, layers);

  for (Parameter* parameter : model.parameters()) parameter->freeze();
  for (const LinearLayer& layer : layers) {
    if (std::ranges::none_of(targets, [&](const auto& name) { return layer.is(name); })) continue;
    // As in PEFT, A starts like the weight of any linear layer, and B at zero.
    const Tensor a = Linear(layer.in_features(), rank, {.bias = false}).weight;
    const DType dtype = layer.is_quantized() ? DType::f32 : working_type(layer.weight->dtype());
    *layer.adapter = LoraAdapter{.a = Parameter(in_dtype(a, dtype)),
                                 .b = Parameter(zeros({layer.out_features(), rank}, dtype)),
                                 .scale = alpha / static_cast<double>(rank),
                                 .dropout = options.dropout};
  }
  return {rank, alpha, options.dropout, targets};
}

void quantize_nf4(ModuleBase& model) {
  for (const LinearLayer& layer : linear_layers(model)) {
    if (!layer.is_head() && !layer.is_quantized()) layer.quantize();
  }
  require(has_quantized_layers(model), "NF4: ", model.class_name(),
          " has no linear layer to quantize");
}

void merge_lora(ModuleBase& model) {
  for (const LinearLayer& layer : linear_layers(model)) {
    if (!layer.adapter->has_value()) continue;
    // A new parameter, since a layer that shares the old one does not share the adapter.
    layer.replace_weight(layer.merged_weight());
    layer.adapter->reset();
  }
}

}  // namespace gradatim::nn

#include <gradatim/lora.h>
#include <gradatim/models/gpt2.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "nn/adapted.h"
#include "nn/require.h"
#include "nn/widen.h"

namespace gradatim::nn {
namespace {

// A linear layer of either class.
struct Layer {
  std::string path;
  Parameter* weight;
  std::optional<LoraAdapter>* adapter;
  // Whether the weight is [in, out].
  bool is_transposed;

  std::int64_t in_features() const { return weight->size(is_transposed ? 0 : 1); }
  std::int64_t out_features() const { return weight->size(is_transposed ? 1 : 0); }
  std::string name() const { return path.substr(path.rfind('.') + 1); }
  bool is(const std::string& target) const {
    return path == target || path.ends_with("." + target);
  }
};

std::vector<Layer> linear_layers(ModuleBase& model) {
  std::vector<Layer> layers;
  for (const auto& [path, module] : model.named_modules()) {
    if (auto* plain = dynamic_cast<Linear*>(module)) {
      layers.push_back({path, &plain->weight, &plain->adapter, /*is_transposed=*/false});
    } else if (auto* gpt2 = dynamic_cast<GPT2Linear*>(module)) {
      layers.push_back({path, &gpt2->weight, &gpt2->adapter, /*is_transposed=*/true});
    }
  }
  return layers;
}

// A language model reads its head's weight without calling the layer, so it would miss an adapter.
std::vector<Layer> adaptable_layers(ModuleBase& model) {
  std::vector<Layer> layers = linear_layers(model);
  std::erase_if(layers, [](const Layer& layer) { return layer.is("lm_head"); });
  require(!layers.empty(), "LoRA: ", model.class_name(), " has no linear layer to adapt");
  for (const Layer& layer : layers) {
    require(!layer.adapter->has_value(), "LoRA: the layer '", layer.path,
            "' already has an adapter; call merge_lora first");
  }
  return layers;
}

std::vector<std::string> checked_targets(const std::vector<std::string>& targets,
                                         const std::vector<Layer>& layers) {
  std::set<std::string> names;
  for (const Layer& layer : layers) names.insert(layer.name());
  if (targets.empty()) return {names.begin(), names.end()};

  std::string valid;
  for (const std::string& name : names) valid += (valid.empty() ? "" : ", ") + name;
  for (const std::string& target : targets) {
    require(std::ranges::any_of(layers, [&](const Layer& layer) { return layer.is(target); }),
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
  const std::vector<Layer> layers = adaptable_layers(model);
  const std::vector<std::string> targets = checked_targets(options.targets, layers);

  for (Parameter* parameter : model.parameters()) parameter->freeze();
  for (const Layer& layer : layers) {
    if (std::ranges::none_of(targets, [&](const auto& name) { return layer.is(name); })) continue;
    // As in PEFT, A starts like the weight of any linear layer, and B at zero.
    const Tensor a = Linear(layer.in_features(), rank, {.bias = false}).weight;
    const DType dtype = working_type(layer.weight->dtype());
    *layer.adapter = LoraAdapter{.a = Parameter(in_dtype(a, dtype)),
                                 .b = Parameter(zeros({layer.out_features(), rank}, dtype)),
                                 .scale = alpha / static_cast<double>(rank),
                                 .dropout = options.dropout};
  }
  return {rank, alpha, options.dropout, targets};
}

void merge_lora(ModuleBase& model) {
  for (const Layer& layer : linear_layers(model)) {
    std::optional<LoraAdapter>& adapter = *layer.adapter;
    if (!adapter) continue;
    const Tensor term = matmul(adapter->b * adapter->scale, adapter->a);
    // A new parameter, since a layer that shares the old one does not share the adapter.
    *layer.weight = Parameter(*layer.weight + (layer.is_transposed ? transpose(term) : term));
    layer.weight->freeze();
    adapter.reset();
  }
}

}  // namespace gradatim::nn

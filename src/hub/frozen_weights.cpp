#include "hub/frozen_weights.h"

#include <gradatim/ops.h>

#include <algorithm>
#include <deque>
#include <set>

#include "base/error.h"
#include "hub/bitsandbytes.h"
#include "hub/pretrained.h"
#include "tensor/filled.h"

namespace gradatim::hub {
namespace {

using FrozenWeights = std::vector<FrozenWeight>;

// In the model's order. A tied one appears under each of its names, and none has a stored name yet.
FrozenWeights list_frozen(nn::ModuleBase& model) {
  std::map<const Parameter*, nn::LinearLayer> layer_of;
  std::set<const Parameter*> scales;
  for (const nn::LinearLayer& layer : nn::linear_layers(model)) {
    layer_of.emplace(layer.is_quantized() ? &(*layer.quantized)->codes : layer.weight, layer);
    if (layer.is_quantized()) scales.insert(&(*layer.quantized)->scales);
  }
  FrozenWeights frozen;
  for (const auto& [path, parameter] : model.named_parameters()) {
    if (!parameter->frozen() || scales.contains(parameter)) continue;
    if (const auto found = layer_of.find(parameter); found != layer_of.end()) {
      frozen.push_back({found->second.path + ".weight", found->second.weight, found->second});
    } else {
      frozen.push_back({path, parameter});
    }
  }
  return frozen;
}

FrozenWeights without_ties(FrozenWeights frozen) {
  std::set<std::uint64_t> seen;
  std::erase_if(frozen, [&](const FrozenWeight& weight) {
    return !weight.is_quantized() && !seen.insert(weight.parameter->id()).second;
  });
  return frozen;
}

DType find_stored_dtype(const FrozenWeight& weight, const Weights& weights) {
  const std::string& name = weight.stored_name;
  if (!is_packed(weights, name)) {
    const DType stored = weights.info(name).dtype;
    // An f64 weight would promote the whole step to f64.
    return stored == DType::f64 ? DType::f32 : stored;
  }
  if (!weight.layer) {
    fail("{}: {} is quantized, which only a linear layer's weight may be",
         weights.source().string(), name);
  }
  return check_packed(weights, name, weight.layer->out_features(), weight.layer->in_features());
}

FrozenWeights find_in(nn::ModuleBase& model, const Weights& weights) {
  FrozenWeights frozen = list_frozen(model);
  // They have the shapes of the quantized weights, and take no memory.
  std::deque<Parameter> stand_ins;
  std::vector<nn::Named<Parameter>> parameters;
  for (const FrozenWeight& weight : frozen) {
    if (weight.is_quantized()) stand_ins.emplace_back(zeros(weight.shape())).freeze();
    parameters.push_back(
        {weight.path, weight.is_quantized() ? &stand_ins.back() : weight.parameter});
  }
  const std::vector<std::string> names = match_weights(parameters, weights);
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    frozen[i].stored_name = names[i];
    frozen[i].stored_dtype = find_stored_dtype(frozen[i], weights);
  }
  return frozen;
}

// Replaces those of another dtype, which assigning would keep. Returns whether there were any.
bool convert(const FrozenWeights& frozen) {
  std::map<std::uint64_t, const Parameter*> replaced;
  for (const FrozenWeight& weight : frozen) {
    Parameter& parameter = *weight.parameter;
    if (weight.is_quantized() || parameter.dtype() == weight.stored_dtype) continue;
    const auto [first, is_first] = replaced.try_emplace(parameter.id(), &parameter);
    parameter = is_first ? Parameter(astype(parameter, weight.stored_dtype)) : Parameter();
    parameter.tie(*first->second);
    parameter.freeze();
  }
  return !replaced.empty();
}

// config.json's list of skipped modules was a guess. Returns whether it was wrong.
bool quantize_as_stored(const FrozenWeights& frozen, const Weights& weights) {
  const auto is_stored_packed = [&](const FrozenWeight& weight) {
    return is_packed(weights, weight.stored_name);
  };
  if (std::ranges::none_of(frozen, is_stored_packed)) return false;
  bool has_changed = false;
  for (const FrozenWeight& weight : frozen) {
    if (!weight.layer || weight.layer->is_head()) continue;
    if (weight.is_quantized() == is_stored_packed(weight)) continue;
    weight.is_quantized() ? weight.layer->replace_weight(zeros(weight.shape()))
                          : weight.layer->quantize();
    has_changed = true;
  }
  return has_changed;
}

bool convert_to_stored(const FrozenWeights& frozen, const Weights& weights) {
  const bool has_other_layers = quantize_as_stored(frozen, weights);
  return convert(frozen) || has_other_layers;
}

Tensor read_tensor(const Weights& weights, const std::string& name) {
  const safetensors::TensorInfo info = weights.info(name);
  return detail::filled({info.dtype, info.shape}, [&](auto bytes) { weights.read(name, bytes); });
}

// Computing now frees whatever `value` was made from.
void assign_computed(nn::Nf4Weight& place, const nn::Nf4Weight& value) {
  const std::vector<Tensor> computed = evaluate(std::vector<Tensor>{value.codes, value.scales});
  place.codes = computed[0];
  place.scales = computed[1];
}

void announce(const FrozenWeight& weight, const std::function<void(Parameter&)>& on_loaded) {
  if (!on_loaded) return;
  if (!weight.is_quantized()) return on_loaded(*weight.parameter);
  on_loaded((*weight.layer->quantized)->codes);
  on_loaded((*weight.layer->quantized)->scales);
}

}  // namespace

void convert_frozen(nn::ModuleBase& model, DType dtype) {
  FrozenWeights frozen = list_frozen(model);
  for (FrozenWeight& weight : frozen) weight.stored_dtype = dtype;
  convert(frozen);
}

bool convert_frozen(nn::ModuleBase& model, const Weights& weights) {
  return convert_to_stored(find_in(model, weights), weights);
}

void FrozenWeight::load(const Weights& weights) const {
  const auto packed = [&] {
    return read_packed(weights, stored_name, layer->out_features(), layer->in_features());
  };
  const auto plain = [&] { return read_tensor(weights, stored_name); };
  const bool is_stored_packed = is_packed(weights, stored_name);
  if (is_quantized()) {
    return assign_computed(
        **layer->quantized,
        is_stored_packed ? packed() : nn::Nf4Weight::quantize(layer->reoriented(plain())));
  }
  const Tensor stored = is_stored_packed ? evaluate(packed().dequantize()) : plain();
  *parameter = stored.dtype() == stored_dtype ? stored : evaluate(astype(stored, stored_dtype));
}

FrozenWeights match_frozen(nn::ModuleBase& model, const Weights& weights) {
  FrozenWeights frozen = find_in(model, weights);
  convert_to_stored(frozen, weights);
  return without_ties(std::move(frozen));
}

void load_frozen_weights(nn::ModuleBase& model, const Weights& weights,
                         const std::function<void(Parameter&)>& on_loaded) {
  for (const FrozenWeight& weight : match_frozen(model, weights)) {
    weight.load(weights);
    announce(weight, on_loaded);
  }
}

void draw_frozen_weights(nn::ModuleBase& model, const std::function<void(Parameter&)>& on_loaded) {
  FrozenWeights frozen = without_ties(list_frozen(model));
  // The embeddings are the largest, and so go first, while there is the most room.
  std::ranges::stable_partition(frozen, std::not_fn(&FrozenWeight::is_quantized));
  for (const FrozenWeight& weight : frozen) {
    if (weight.is_quantized()) {
      assign_computed(**weight.layer->quantized, **weight.layer->quantized);
    } else {
      *weight.parameter = evaluate(*weight.parameter);
    }
    announce(weight, on_loaded);
  }
}

}  // namespace gradatim::hub

#include "hub/model_source.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/frozen_weights.h"
#include "hub/model_config.h"
#include "hub/section.h"
#include "hub/tokenizer/classes.h"

namespace gradatim::hub {
namespace {

// Trainers also leave a config.json beside an adapter, so it takes weights to make a model.
bool is_folder_with_model(const Repository& repository) {
  constexpr std::array kFiles = {kWeightsFile, "model.safetensors.index.json", "pytorch_model.bin",
                                 "pytorch_model.bin.index.json"};
  const auto is_there = [&](const std::string& file) { return repository.find(file).has_value(); };
  if (!repository.is_folder() || !is_there("config.json")) return false;
  const std::optional<std::string> named = named_weights_file(repository);
  return named ? is_there(*named) : std::ranges::any_of(kFiles, is_there);
}

Repository base_of(const Repository& adapter, const AdapterConfig& config) {
  if (is_folder_with_model(adapter)) return adapter;
  try {
    if (config.base.empty()) fail("it must be the hub name or the folder of the base model");
    Repository base(config.base);
    if (base.find(kAdapterConfigFile) && !is_folder_with_model(base))
      fail("'{}' is itself an adapter", config.base);
    base.get("config.json");
    return base;
  } catch (const Error& error) {
    fail("cannot open the base of the adapter '{}', which is base_model_name_or_path in its {}: {}",
         adapter.name(), kAdapterConfigFile, error.what());
  }
}

}  // namespace

ModelSource::ModelSource(const std::string& name, UnknownKeys unknown_keys)
    : named_(name),
      adapter_(find_adapter(named_)),
      base_(adapter_ ? base_of(named_, *adapter_) : named_),
      unknown_keys_(unknown_keys) {}

ModelConfig ModelSource::read_config() const {
  return read_model_config(base_.get("config.json"), unknown_keys_);
}

std::string ModelSource::lasting_base_name() const {
  return base_.is_folder() ? std::filesystem::canonical(base_.name()).string() : base_.name();
}

const Repository& ModelSource::for_text() const {
  if (!adapter_ || named_.find("tokenizer.json")) return named_;
  if (named_.find("vocab.json")) {
    fail(
        "the adapter '{}' has a tokenizer of its own, but no tokenizer.json; load that tokenizer "
        "with transformers' AutoTokenizer, and save it there again",
        named_.name());
  }
  return base_;
}

Companions ModelSource::companions() const {
  Companions files = read_companions(for_text());
  if (adapter_) {
    Companions of_base = read_companions(base_);
    for (const char* name : {"config.json", "generation_config.json"}) {
      files.erase(name);
      files.insert(of_base.extract(name));
    }
  }
  if (const auto config = files.find("config.json"); config != files.end())
    config->second = config_to_save(config->second);
  // config.json may have picked the tokenizer's class, and a saved adapter has no such file.
  std::string& settings = files["tokenizer_config.json"];
  settings = with_tokenizer_class(settings, for_text());
  if (settings.empty()) files.erase("tokenizer_config.json");
  return files;
}

std::optional<QuantizationConfig> ModelSource::quantization() const {
  const SettingsFile config(base_, "config.json");
  if (config->is_set("quantization_config"))
    return read_quantization_config(config->section("quantization_config"));
  if (!adapter_ || !named_.find(kBaseQuantizationFile)) return std::nullopt;
  return read_quantization_config(*SettingsFile(named_, kBaseQuantizationFile));
}

void ModelSource::prepare_frozen(nn::ModuleBase& model, DType stored_dtype, bool quantize) const {
  convert_frozen(model, stored_dtype);
  const std::optional<QuantizationConfig> own = quantization();
  if (!own && !quantize) return;
  for (const nn::LinearLayer& layer : nn::linear_layers(model)) {
    if (!layer.is_head() && !(own && own->skips(layer.path))) layer.quantize();
  }
}

void ModelSource::load_adapter(nn::ModuleBase& model) const {
  if (adapter_) hub::load_adapter(model, named_.get(kAdapterWeightsFile));
}

void ModelSource::load_frozen(nn::ModuleBase& model, const std::optional<Weights>& weights,
                              const std::function<void(Parameter&)>& on_loaded) const {
  load_adapter(model);
  if (weights) {
    load_frozen_weights(model, *weights, on_loaded);
  } else if (nn::has_quantized_layers(model)) {
    draw_frozen_weights(model, on_loaded);
  }
}

}  // namespace gradatim::hub

#include "hub/adapter.h"

#include <array>
#include <cmath>
#include <set>

#include "hub/bitsandbytes.h"
#include "hub/multimodal.h"
#include "hub/section.h"
#include "hub/text_file.h"
#include "nn/linear_layers.h"

namespace gradatim::hub {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// In the file of weights, this goes before each parameter's path.
constexpr std::string_view kKeyPrefix = "base_model.model.";

// Keys that we either read, or that do not affect what a trained adapter computes.
constexpr auto kKnownKeys = std::to_array<std::string_view>({"auto_mapping",
                                                             "base_model_name_or_path",
                                                             "bias",
                                                             "ensure_weight_tying",
                                                             "eva_config",
                                                             "fan_in_fan_out",
                                                             "inference_mode",
                                                             "init_lora_weights",
                                                             "lora_alpha",
                                                             "lora_dropout",
                                                             "megatron_core",
                                                             "peft_type",
                                                             "peft_version",
                                                             "qalora_group_size",
                                                             "r",
                                                             "revision",
                                                             "runtime_config",
                                                             "target_modules",
                                                             "task_type",
                                                             "use_rslora"});

// Each release of PEFT adds variants, which it writes as null, false or empty while they are off.
void refuse_variants(const Section& file) {
  for (const auto& [key, value] : file.object().items()) {
    if (value.empty() || value == false || std::ranges::count(kKnownKeys, key) > 0) continue;
    if (key == "exclude_modules" && value == kTowerModules) continue;
    file.reject(key,
                "Gradatim supports only plain LoRA; use PEFT's merge_and_unload to make a model");
  }
  file.allow_only("bias", {"none"});
  file.allow_only("task_type", {"CAUSAL_LM"});
  file.allow_only("revision", {"main"});
  // Other initializations, such as PiSSA, also change the base's weights.
  file.allow_only("init_lora_weights", {true, false, "gaussian", "eva", "orthogonal"});
}

// The names of the layers that an adapter's weights are for.
std::vector<std::string> adapted_layers(const fs::path& weights_file) {
  std::set<std::string> layers;
  const safetensors::Reader file(weights_file);
  for (const std::string& name : file.names()) {
    const std::size_t end = name.rfind(".lora_A.");
    if (end == std::string::npos || !name.starts_with(kKeyPrefix) ||
        !name_in_text_model(name.substr(kKeyPrefix.size())))
      continue;
    const std::size_t start = name.rfind('.', end - 1) + 1;
    layers.insert(name.substr(start, end - start));
  }
  return {layers.begin(), layers.end()};
}

std::vector<std::string> read_targets(const Section& file, const Repository& repository) {
  const json targets = file.object().value("target_modules", json());
  if (targets == "all-linear") return {};
  // A regular expression in Python's dialect. The weights show what it matched.
  if (targets.is_string()) return adapted_layers(repository.get(kAdapterWeightsFile));
  if (!targets.is_array() || targets.empty() || !std::ranges::all_of(targets, &json::is_string))
    file.reject("target_modules", "must be a list of the layers' names");
  auto names = targets.get<std::vector<std::string>>();
  for (std::string& name : names) name = name_in_text_model(name).value_or(name);
  return names;
}

json to_json(const AdapterConfig& config, nn::ModuleBase& model) {
  const bool is_transposed =
      std::ranges::any_of(nn::linear_layers(model), &nn::LinearLayer::is_transposed);
  json file = {{"base_model_name_or_path", config.base},
               {"bias", "none"},
               {"fan_in_fan_out", is_transposed},
               {"inference_mode", true},
               {"lora_alpha", config.options.alpha.value()},
               {"lora_dropout", config.options.dropout},
               {"peft_type", "LORA"},
               {"r", config.options.rank},
               {"target_modules", config.options.targets},
               {"task_type", "CAUSAL_LM"}};
  if (!config.is_beside_tower) return file;
  for (json& target : file["target_modules"]) target = name_beside_tower(target.get<std::string>());
  file["exclude_modules"] = kTowerModules;
  return file;
}

// The name in the file of each parameter, by its path.
std::map<std::string, std::string> match_names(const std::map<std::string, Parameter*>& parameters,
                                               const safetensors::Reader& file) {
  const auto mismatch = [&](const std::string& what) {
    fail("{} does not match {} and the base model: {}", file.path().string(), kAdapterConfigFile,
         what);
  };
  std::map<std::string, std::string> names;
  for (const std::string& name : file.names()) {
    if (name.starts_with(kKeyPrefix)) {
      const std::optional<std::string> path = name_in_text_model(name.substr(kKeyPrefix.size()));
      if (!path || (parameters.contains(*path) && names.emplace(*path, name).second)) continue;
    }
    mismatch(fmt::format("{} has no place there; the names should be like {}{}", name, kKeyPrefix,
                         parameters.begin()->first));
  }
  for (const auto& [path, parameter] : parameters) {
    if (!names.contains(path)) mismatch(fmt::format("{}{} is missing", kKeyPrefix, path));
    const std::string& name = names.at(path);
    const safetensors::TensorInfo stored = file.info(name);
    if (stored.shape == parameter->shape() && is_floating(stored.dtype)) continue;
    mismatch(fmt::format("{} is {}{} and not {}{}", name, to_string(stored.dtype),
                         to_string(stored.shape), to_string(parameter->dtype()),
                         to_string(parameter->shape())));
  }
  return names;
}

// Writes each value as f32, and then releases it.
ModelFiles files_of(const std::map<std::string, Tensor>& named, std::string weights_file,
                    Companions companions) {
  ModelFiles files{.weights_file = std::move(weights_file), .companions = std::move(companions)};
  const auto values = std::make_shared<std::vector<Tensor>>();
  for (const auto& [name, value] : named) {
    files.tensors.push_back({name, DType::f32, value.shape()});
    values->push_back(value);
  }
  files.source = [values](std::size_t index, std::span<std::byte> bytes) {
    const Tensor value = std::move(values->at(index));
    value.copy_to(bytes.data(), value.numel(), DType::f32);
  };
  return files;
}

}  // namespace

nn::LoraOptions AdapterConfig::options_for(nn::ModuleBase& model) const {
  const std::vector<nn::Named<nn::ModuleBase>> modules = model.named_modules();
  nn::LoraOptions used = options;
  std::erase_if(used.targets, [&](const std::string& target) {
    return std::ranges::none_of(modules, [&](const nn::Named<nn::ModuleBase>& module) {
      const auto& [path, value] = module;
      return path == target || path.ends_with("." + target);
    });
  });
  // An empty list would mean every layer. The whole list gets add_lora's error instead.
  return used.targets.empty() ? options : used;
}

std::map<std::string, Parameter*> adapter_parameters(nn::ModuleBase& model) {
  std::map<std::string, Parameter*> parameters;
  for (const auto& [path, parameter] : model.named_parameters()) {
    if (path.ends_with(".lora_A.weight") || path.ends_with(".lora_B.weight"))
      parameters.emplace(path, parameter);
  }
  return parameters;
}

std::optional<AdapterConfig> find_adapter(const Repository& repository) {
  const std::optional<fs::path> path = repository.find(kAdapterConfigFile);
  if (!path) return std::nullopt;
  const json contents = read_json(*path);
  const Section file(contents, path->string() + ": ");
  if (contents.value("peft_type", json()) != "LORA")
    file.reject("peft_type", "Gradatim supports only \"LORA\"");
  refuse_variants(file);
  const json base = contents.value("base_model_name_or_path", json());
  if (!base.is_string() && !base.is_null())
    file.reject("base_model_name_or_path", "must be the hub name or the folder of the base model");

  // PEFT has no default for a null, and nothing in the weights would show a wrong scale.
  if (contents.contains("lora_alpha") && !file.has("lora_alpha"))
    file.reject("lora_alpha", "must be a positive number");

  // The defaults are PEFT's. Rank-stabilized LoRA divides alpha by the square root of the rank.
  const std::int64_t rank = file.integer("r").value_or(8);
  const double boost = file.flag("use_rslora", false) ? std::sqrt(static_cast<double>(rank)) : 1;
  return AdapterConfig{base.is_null() ? "" : base.get<std::string>(),
                       {.rank = rank,
                        .alpha = file.positive("lora_alpha", 8) * boost,
                        .dropout = file.fraction("lora_dropout", 0),
                        .targets = read_targets(file, repository)}};
}

std::string adapter_key(const std::string& path, const Companions& companions) {
  const bool is_beside_tower =
      json::parse(companions.at(kAdapterConfigFile)).contains("exclude_modules");
  return std::string(kKeyPrefix) + (is_beside_tower ? name_beside_tower(path) : path);
}

void load_adapter(nn::ModuleBase& model, const fs::path& weights_file) {
  const safetensors::Reader file(weights_file);
  const std::map<std::string, Parameter*> parameters = adapter_parameters(model);
  for (const auto& [path, name] : match_names(parameters, file)) {
    Parameter* parameter = parameters.at(path);
    const Tensor stored = from_bytes(file.read(name), file.info(name).dtype, parameter->shape());
    *parameter = evaluate(astype(stored, parameter->dtype()));
  }
}

ModelFiles adapter_files(nn::ModuleBase& model, const AdapterConfig& config,
                         Companions companions) {
  // With this file, transformers would take the folder for a whole model.
  companions.erase("config.json");
  companions[kAdapterConfigFile] = to_json(config, model).dump(2) + "\n";
  if (nn::has_quantized_layers(model)) companions[kBaseQuantizationFile] = nf4_config_text();
  std::map<std::string, Tensor> values;
  for (const auto& [path, parameter] : adapter_parameters(model))
    values[adapter_key(path, companions)] = *parameter;
  return files_of(values, kAdapterWeightsFile, std::move(companions));
}

ModelFiles merged_files(nn::ModuleBase&& model, Companions companions) {
  nn::merge_lora(model);
  for (const nn::LinearLayer& layer : nn::linear_layers(model)) {
    if (layer.is_quantized()) layer.replace_weight(layer.base_weight());
  }
  // The merged weights are lazy. Moving them out of the parameters lets each be freed once it is
  // written.
  std::map<std::string, Tensor> values;
  std::set<std::uint64_t> seen;
  for (const auto& [path, parameter] : model.named_parameters()) {
    if (seen.insert(parameter->id()).second) values[path] = *parameter;
    *parameter = Parameter();
  }
  return files_of(values, kWeightsFile, std::move(companions));
}

}  // namespace gradatim::hub

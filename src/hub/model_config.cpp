#include "hub/model_config.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "hub/config_keys.h"
#include "hub/families.h"
#include "hub/multimodal.h"
#include "hub/transformer_config.h"

namespace gradatim::hub {
namespace {

using nlohmann::json;

const ModelFamily& family_of(const Section& file) {
  std::vector<std::string_view> types;
  for (const ModelFamily& family : model_families()) {
    if (file.has("model_type") && file.at("model_type") == family.model_type) return family;
    types.push_back(family.model_type);
  }
  file.reject("model_type",
              fmt::format("the supported architectures are {}, and the text models of {}",
                          fmt::join(types, ", "), fmt::join(multimodal_types(), ", ")));
}

void check_class(const Section& file, const ModelFamily& family) {
  if (!family.other_class_name.empty() && file.has("architectures") &&
      file.at("architectures") == json::array({family.other_class_name}))
    return;
  file.allow_only("architectures",
                  {json::array({family.class_name}), json::array({family.headless_class_name})});
}

DType read_stored_dtype(const Section& file) {
  file.ignore({"torch_dtype"});
  return torch_dtype(file.object().value(file.has("dtype") ? "dtype" : "torch_dtype", json()));
}

}  // namespace

DType torch_dtype(const json& name) {
  return name == "bfloat16" ? DType::bf16 : name == "float16" ? DType::f16 : DType::f32;
}

ModelConfig read_model_config(const std::filesystem::path& path, UnknownKeys unknown_keys) {
  const json whole = read_json(path);
  const Section top(whole, path.string() + ": ");
  const std::optional<json> text = text_model_config(top);
  const Section file(text ? *text : whole, path.string() + (text ? ": text_config." : ": "));
  const ModelFamily& family = family_of(file);
  check_class(file, family);
  ModelConfig config = family.read(file);
  config.stored_dtype = read_stored_dtype(file);
  config.loads_with_tower = loads_with_tower(top);
  if (unknown_keys == UnknownKeys::ignore) return config;
  refuse_unknown_keys(file);
  rope_section(file).refuse_unread();
  return config;
}

std::string config_to_save(const std::string& config_text) {
  const json whole = json::parse(config_text);
  const std::optional<json> text = text_model_config(Section(whole, "config.json: "));
  json config = text.value_or(whole);
  if (text) {
    // A text_config leaves out its defaults, which converters of a text model do not know.
    const Section file(*text, "config.json: text_config.");
    const json sizes = family_of(file).read(file).sizes;
    for (const auto& [key, value] : sizes.items()) config.emplace(key, value);
  }
  // The weights are in the usual file, and neither the model's own code nor a drafting head is
  // kept.
  for (const char* key : {"transformers_weights", "mtp_num_hidden_layers"}) config.erase(key);
  if (config.value("model_type", json()) == "phi3") config.erase("auto_map");
  return config == whole ? config_text : config.dump(2) + "\n";
}

std::optional<std::string> named_weights_file(const Repository& repository) {
  const SettingsFile file(repository, "config.json");
  const std::string key = "transformers_weights";
  if (!file->has(key)) return std::nullopt;
  std::string name = file->at(key).is_string() ? file->at(key).get<std::string>() : "";
  if (!name.ends_with(".safetensors") && !name.ends_with(".safetensors.index.json"))
    file->reject(key, "must name a .safetensors file or a .safetensors.index.json");
  return name;
}

}  // namespace gradatim::hub

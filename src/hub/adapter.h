// LoRA adapters to and from the folders that PEFT reads and writes.
#pragma once

#include <gradatim/lora.h>

#include "hub/pretrained.h"

namespace gradatim::hub {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
// Beside an adapter that was trained on a quantized base. PEFT has no place to say so.
inline constexpr const char* kBaseQuantizationFile = "quantization_config.json";

struct AdapterConfig {
  // The hub name or the folder of the model that it adapts. Empty if the file names none.
  std::string base;
  nn::LoraOptions options;
  // For saving: whether transformers loads the base with a vision tower, which has no adapters.
  bool is_beside_tower = false;

  // The options without the targets that name nothing in the model, which PEFT passes over too.
  nn::LoraOptions options_for(nn::ModuleBase& model) const;
};

// By path, whether they are frozen or not.
std::map<std::string, Parameter*> adapter_parameters(nn::ModuleBase& model);

// Nothing if the repository is no adapter. A setting that would change the results is honoured or
// refused.
std::optional<AdapterConfig> find_adapter(const Repository& repository);

// The name of a parameter in the weights of an adapter that we save with these files.
std::string adapter_key(const std::string& path, const Companions& companions);

// Replaces the parameters of the model's adapters. A tensor that is missing, left over or of
// another shape is an Error, and changes nothing.
void load_adapter(nn::ModuleBase& model, const std::filesystem::path& weights_file);

// The adapters and the tokenizer alone. The options are those that add_lora returned.
ModelFiles adapter_files(nn::ModuleBase& model, const AdapterConfig& config, Companions companions);

// A plain f32 model with the adapters merged in. The result takes the weights from the model, and
// frees each once it is written.
ModelFiles merged_files(nn::ModuleBase&& model, Companions companions);

}  // namespace gradatim::hub

// LoRA adapters to and from the folders that PEFT reads and writes.
#pragma once

#include <gradatim/lora.h>

#include "hub/pretrained.h"

namespace gradatim::hub {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

struct AdapterConfig {
  // The hub name or the folder of the model that it adapts.
  std::string base;
  nn::LoraOptions options;
};

// A setting that would change the results is honoured or refused.
AdapterConfig read_adapter_config(const std::filesystem::path& path);

// Replaces the parameters of the model's adapters. A tensor that is missing, left over or of
// another shape is an Error, and changes nothing.
void load_adapter(nn::ModuleBase& model, const std::filesystem::path& weights_file);

// Makes `folder`, as save_model does, with the adapters and the tokenizer alone. The options are
// those that add_lora returned.
void save_adapter(nn::ModuleBase& model, const AdapterConfig& config, Companions companions,
                  const std::filesystem::path& folder);

// Makes `folder` with a plain f32 model, to whose weights the adapters have been added. It lets go
// of each weight once that is written, and so leaves the model with none.
void save_merged(nn::ModuleBase&& model, const Companions& companions,
                 const std::filesystem::path& folder);

}  // namespace gradatim::hub

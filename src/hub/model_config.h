// A model's config.json. A setting that would change the results is honoured or refused.
#pragma once

#include <gradatim/models/causal_lm.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json.hpp>

#include "hub/repository.h"

namespace gradatim::hub {

struct ModelConfig {
  // What a run may choose about any model.
  struct Choices {
    // Overrides every dropout probability.
    std::optional<double> dropout;
    bool scan_layers = false;
  };

  // Makes the model, with random weights.
  std::function<std::unique_ptr<nn::CausalLM>(const Choices&)> make;
  std::int64_t vocab_size = 0;
  // Settings as config.json would state them, those that it leaves to the family's defaults too.
  nlohmann::json sizes;
  // The longest input that the model is meant for.
  std::int64_t max_positions = 0;
  // The dtype that config.json declares. The safetensors headers may disagree.
  DType stored_dtype = DType::f32;
  // Whether transformers' AutoModelForCausalLM makes a vision tower too.
  bool loads_with_tower = false;
};

// Of one of PyTorch's names. Any but those of the 16-bit floats gives f32.
DType torch_dtype(const nlohmann::json& name);

// A run that has begun has settled which model its file means, and so passes over unknown keys.
enum class UnknownKeys : std::uint8_t { refuse, ignore };

// Of a model that also has a vision tower, it describes the text model.
ModelConfig read_model_config(const std::filesystem::path& path,
                              UnknownKeys unknown_keys = UnknownKeys::refuse);

// The config.json for the weights that we save of the model that this one describes.
std::string config_to_save(const std::string& config_text);

// The file of weights, or their index, if config.json names one in transformers_weights.
std::optional<std::string> named_weights_file(const Repository& repository);

}  // namespace gradatim::hub

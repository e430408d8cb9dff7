// A model's config.json. A setting that would change the results is honoured or refused.
#pragma once

#include <gradatim/models.h>

#include <filesystem>
#include <memory>
#include <variant>

#include "hub/repository.h"

namespace gradatim::hub {

struct ModelConfig {
  std::variant<nn::LlamaConfig, nn::GPT2Config> architecture;
  // The longest input that the model is meant for.
  std::int64_t max_positions = 0;
  // The dtype that config.json declares. The safetensors headers may disagree.
  DType stored_dtype = DType::f32;

  std::int64_t vocab_size() const;
  // Overrides every dropout probability.
  void set_dropout(double p);
};

// A run that has begun has settled which model its file means, and so passes over unknown keys.
enum class UnknownKeys : std::uint8_t { refuse, ignore };

ModelConfig read_model_config(const std::filesystem::path& path,
                              UnknownKeys unknown_keys = UnknownKeys::refuse);

// The file of weights, or their index, if config.json names one in transformers_weights.
std::optional<std::string> named_weights_file(const Repository& repository);

// The model, with random weights.
std::unique_ptr<nn::CausalLM> make_model(const ModelConfig& config);

}  // namespace gradatim::hub

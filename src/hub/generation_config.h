// A model's generation_config.json, and what training writes there.
#pragma once

#include <gradatim/tokenizer.h>

#include <nlohmann/json.hpp>
#include <set>

#include "hub/model_source.h"
#include "hub/section.h"

namespace gradatim::hub {

// What is put around a prompt. Of several in one set of data, the last of these counts.
enum class PromptFormat : std::uint8_t { plain, alpaca, chat };

// The prompt of Stanford's Alpaca, for models that have no chat template. `input` may be blank.
std::string alpaca_prompt(std::string_view instruction, std::string_view input);

// How a model's examples were prompted and ended.
struct Prompting {
  // Nothing if they were texts, with no prompt.
  std::optional<PromptFormat> format;
  // The template's variables, if all chats had the same; or null.
  nlohmann::json variables;
  std::set<TokenId> end_tokens;
  // End markers of several tokens.
  std::set<std::string> end_strings;
};

class GenerationConfig {
 public:
  // An adapter's own file, or its base's. With neither, transformers reads config.json instead.
  explicit GenerationConfig(const ModelSource& source);

  Section section() const { return {contents_, where_}; }

  // eos_token_id, or else that of config.json.
  const std::vector<TokenId>& end_tokens() const { return end_tokens_; }
  std::vector<std::string> end_strings() const;
  // Nothing, unless training found that the model must be prompted without its template.
  std::optional<PromptFormat> prompt_format() const;
  nlohmann::json template_variables() const;

  // The file for a model that was trained so: it stops where its examples did, here and in
  // transformers, and is prompted as they were. Nothing if the base's file will do.
  std::optional<std::string> after_training(const Prompting& prompting) const;
  // That file, as it would be read.
  GenerationConfig trained(const Prompting& prompting) const;

 private:
  nlohmann::json contents_;
  std::string where_;
  std::vector<TokenId> end_tokens_;
  bool is_adapters_ = false;
  bool is_model_config_ = false;
};

// What a model or an adapter that was trained so needs beside its weights.
Companions trained_companions(const ModelSource& source, const Prompting& prompting,
                              bool is_adapter);

inline constexpr const char* kGenerationConfigFile = "generation_config.json";

}  // namespace gradatim::hub

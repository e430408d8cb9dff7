#pragma once

#include "hub/chat_template.h"
#include "hub/detokenizer.h"
#include "hub/generation_config.h"

namespace gradatim::generate {

struct Prompt {
  std::vector<hub::TokenId> tokens;
  // How what the model writes after them is to be read.
  hub::Detokenizer::Start answer = hub::Detokenizer::Start::continuation;
};

// Puts what a user asks in the form that a model was trained on.
class Prompter {
 public:
  struct Options {
    // Whether to use the chat template, if there is one. By default, as the model was trained.
    std::optional<bool> chat;
    // Opens each chat that has no system message of its own. A model that would not see it is an
    // Error.
    std::optional<std::string> system;
  };

  Prompter(const Options& options, const hub::Repository& repository,
           const hub::GenerationConfig& config, hub::Tokenizer tokenizer);

  bool is_chat() const { return template_.has_value(); }

  // As a user's first message, in Alpaca's words, or as it is.
  Prompt for_text(const std::string& text) const;
  // `input` may be blank.
  Prompt for_instruction(const std::string& instruction, const std::string& input) const;
  // For the reply to the last message. `variables` are an object for the template, or null.
  Prompt for_chat(std::vector<hub::Message> messages, const nlohmann::json& variables = {}) const;

 private:
  const hub::ChatTemplate& require_template(std::string_view user) const;
  Prompt as_it_is(const std::string& text) const;

  hub::Tokenizer tokenizer_;
  std::optional<hub::TokenId> bos_;
  hub::PromptFormat format_;
  std::optional<hub::ChatTemplate> template_;
  nlohmann::json variables_;
  std::optional<std::string> system_;
};

}  // namespace gradatim::generate

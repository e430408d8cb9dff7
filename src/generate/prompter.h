#pragma once

#include <gradatim/hub.h>

#include "data/record.h"
#include "hub/chat_template.h"
#include "hub/detokenizer.h"
#include "hub/generation_config.h"

namespace gradatim::generate {

struct Prompt {
  std::vector<hub::TokenId> tokens;
  // How what the model writes after them is to be read.
  hub::Detokenizer::Start answer = hub::Detokenizer::Start::continuation;
};

// Puts what a user asks into the form that a model was trained on.
class Prompter {
 public:
  // It reads `chat` and `system`. A model that would not see the system message is an Error.
  Prompter(const hub::GenerateOptions& options, const hub::Repository& repository,
           const hub::GenerationConfig& config, hub::Tokenizer tokenizer);

  bool is_chat() const { return template_.has_value(); }

  // As a user's first message, in Alpaca's words, or as it is.
  Prompt operator()(const data::Text& text) const;
  // As a user's first message, or in Alpaca's words. Its output is left out.
  Prompt operator()(const data::Instruction& task) const;
  // For the reply to the last message.
  Prompt operator()(data::Chat chat) const;

 private:
  const hub::ChatTemplate& require_template(std::string_view user) const;
  Prompt as_it_is(const std::string& text) const;

  hub::Tokenizer tokenizer_;
  std::optional<hub::TokenId> bos_;
  hub::PromptFormat format_;
  std::optional<hub::ChatTemplate> template_;
  hub::Repository repository_;
  hub::OrderedJson variables_;
  std::optional<std::string> system_;
};

}  // namespace gradatim::generate

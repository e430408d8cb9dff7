#pragma once

#include <ctime>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>

#include "hub/named_tokens.h"
#include "hub/repository.h"

namespace gradatim::hub {

struct Message {
  // Both are UTF-8.
  std::string role, content;
  // Any others, such as reasoning_content, as an object; or null.
  nlohmann::json fields;
};

// How a model wants a conversation written out. The text equals that of transformers'
// apply_chat_template; Jinja that is not implemented is an Error that names it.
class ChatTemplate {
 public:
  // From chat_template.jinja, or else tokenizer_config.json; nothing if the model has none.
  // `now` is for templates that print the date, as Llama 3.2's does. `read_tokens` gives it the
  // named tokens.
  static std::optional<ChatTemplate> find(
      const Repository& repository, std::time_t now = std::time(nullptr),
      TokenNames (*read_tokens)(const Repository&) = read_named_tokens);

  // The same template with more variables, which are an object or null: apply_chat_template's
  // keyword arguments.
  ChatTemplate with(nlohmann::json variables) const;

  // With `add_generation_prompt`, the text ends where the next reply starts. It spells out any BOS
  // that the model wants, so encode it with SpecialTokens::omit.
  std::string render(std::span<const Message> messages, bool add_generation_prompt) const;

 private:
  struct Program;
  explicit ChatTemplate(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;
  nlohmann::json variables_;
};

}  // namespace gradatim::hub

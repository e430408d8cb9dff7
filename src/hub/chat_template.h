#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "hub/jinja/value.h"
#include "hub/message.h"
#include "hub/named_tokens.h"
#include "hub/repository.h"

namespace gradatim::hub {

inline constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

// The text of chat_template.json, if the model has its template nowhere else.
std::optional<std::string> find_processors_template(const Repository& repository);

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
  // The template that some models keep for chats that have tools, under the name `tool_use`.
  static std::optional<ChatTemplate> find_for_tools(const Repository& repository, std::time_t now);

  // Whether the template has this word as a string, as it has each role that it knows.
  bool quotes(std::string_view word) const;

  // The same template with more variables, which are an object or null: apply_chat_template's
  // keyword arguments, `tools` among them.
  ChatTemplate with(const OrderedJson& variables) const;

  // With `add_generation_prompt`, the text ends where the next reply starts. It spells out any BOS
  // that the model wants, so encode it with SpecialTokens::omit.
  std::string render(std::span<const Message> messages, bool add_generation_prompt) const;

 private:
  struct Program;
  ChatTemplate(std::string file, std::string source, std::time_t now, const TokenNames& tokens);

  std::shared_ptr<const Program> program_;
  jinja::Variables variables_;
};

// As the `tojson` filter writes it.
std::string to_template_json(const OrderedJson& value);

}  // namespace gradatim::hub

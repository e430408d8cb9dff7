#include "generate/prompter.h"

#include <algorithm>

#include "base/error.h"
#include "data/chat_forms.h"
#include "hub/named_tokens.h"
#include "hub/text_file.h"

namespace gradatim::generate {
namespace {

using hub::PromptFormat;

PromptFormat prompt_format(std::optional<bool> chat, const hub::GenerationConfig& config) {
  if (chat) return *chat ? PromptFormat::chat : PromptFormat::plain;
  return config.prompt_format().value_or(PromptFormat::chat);
}

}  // namespace

Prompter::Prompter(const hub::GenerateOptions& options, const hub::Repository& repository,
                   const hub::GenerationConfig& config, hub::Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)),
      bos_(hub::find_named_token("bos_token", repository, tokenizer_)),
      format_(prompt_format(options.chat, config)),
      template_(format_ == PromptFormat::chat ? hub::ChatTemplate::find(repository) : std::nullopt),
      repository_(repository),
      variables_(config.template_variables()),
      system_(options.system) {
  if (!system_) return;
  hub::check_utf8(*system_, "system");
  require_template("system");
  const auto opened_by = [&](const char* system) {
    return (*this)(data::Chat{{{"system", system}, {"user", "Hello"}}}).tokens;
  };
  if (opened_by("Be brief.") == opened_by("Say more."))
    fail("the model's chat template leaves out system messages; put that text in the prompt");
}

const hub::ChatTemplate& Prompter::require_template(std::string_view user) const {
  if (template_) return *template_;
  fail("{} needs a chat template, {}", user,
       format_ == PromptFormat::chat ? "and the model has none; write it all as a plain prompt"
                                     : "and this model is prompted without one; set chat=true");
}

Prompt Prompter::as_it_is(const std::string& text) const {
  return {hub::encode_with_one_bos(text, tokenizer_, bos_)};
}

Prompt Prompter::operator()(const data::Text& text) const {
  if (template_ || format_ == PromptFormat::alpaca) return (*this)(data::Instruction{text.text});
  return as_it_is(text.text);
}

Prompt Prompter::operator()(const data::Instruction& task) const {
  if (!template_) return as_it_is(hub::alpaca_prompt(task.instruction, task.input));
  data::Chat chat = data::as_chat(task);
  chat.messages.pop_back();
  return (*this)(std::move(chat));
}

Prompt Prompter::operator()(data::Chat chat) const {
  const auto is_system = [](const hub::Message& message) {
    return message.role == "system" || message.role == "developer";
  };
  if (system_ && std::ranges::none_of(chat.messages, is_system))
    chat.messages.insert(chat.messages.begin(), {"system", *system_});
  hub::OrderedJson variables = variables_;
  if (!chat.variables.is_null()) variables.update(chat.variables);

  hub::ChatTemplate chosen = require_template("a chat");
  if (!variables.value(data::kToolsField, hub::OrderedJson()).empty())
    chosen = hub::ChatTemplate::find_for_tools(repository_, std::time(nullptr)).value_or(chosen);
  chosen = chosen.with(variables);
  const std::string text = chosen.render(data::fit_to_template(std::move(chat), chosen).messages,
                                         /*add_generation_prompt=*/true);
  return {tokenizer_.encode(text, hub::SpecialTokens::omit), hub::Detokenizer::Start::own_text};
}

}  // namespace gradatim::generate

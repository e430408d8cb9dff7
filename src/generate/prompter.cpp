#include "generate/prompter.h"

#include "base/error.h"
#include "hub/named_tokens.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::generate {
namespace {

using hub::PromptFormat;

PromptFormat prompt_format(std::optional<bool> chat, const hub::GenerationConfig& config) {
  if (chat) return *chat ? PromptFormat::chat : PromptFormat::plain;
  return config.prompt_format().value_or(PromptFormat::chat);
}

}  // namespace

Prompter::Prompter(const Options& options, const hub::Repository& repository,
                   const hub::GenerationConfig& config, hub::Tokenizer tokenizer)
    : tokenizer_(std::move(tokenizer)),
      bos_(hub::find_named_token("bos_token", repository, tokenizer_)),
      format_(prompt_format(options.chat, config)),
      template_(format_ == PromptFormat::chat ? hub::ChatTemplate::find(repository) : std::nullopt),
      variables_(config.template_variables()),
      system_(options.system) {
  if (!system_) return;
  require_template("system");
  const auto opened_by = [&](const char* system) {
    return for_chat({{"system", system}, {"user", "Hello"}}).tokens;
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

Prompt Prompter::for_text(const std::string& text) const {
  if (template_) return for_chat({{"user", text}});
  return as_it_is(format_ == PromptFormat::alpaca ? hub::alpaca_prompt(text, "") : text);
}

Prompt Prompter::for_instruction(const std::string& instruction, const std::string& input) const {
  if (!template_) return as_it_is(hub::alpaca_prompt(instruction, input));
  return for_text(hub::trim_start(input).empty() ? instruction : instruction + "\n\n" + input);
}

Prompt Prompter::for_chat(std::vector<hub::Message> messages,
                          const nlohmann::json& variables) const {
  nlohmann::json all = variables_;
  if (!variables.is_null()) all.update(variables);
  if (system_ && (messages.empty() || messages.front().role != "system"))
    messages.insert(messages.begin(), {"system", *system_});
  const std::string text =
      require_template("a chat").with(all).render(messages, /*add_generation_prompt=*/true);
  return {tokenizer_.encode(text, hub::SpecialTokens::omit), hub::Detokenizer::Start::own_text};
}

}  // namespace gradatim::generate

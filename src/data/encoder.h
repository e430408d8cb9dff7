#pragma once

#include <ctime>
#include <map>
#include <optional>

#include "data/chat_text.h"
#include "data/sequence.h"
#include "hub/chat_template.h"
#include "hub/generation_config.h"
#include "hub/repository.h"

namespace gradatim::data {

// Tokenizes records for one model, and marks the loss's targets.
class Encoder {
 public:
  struct Example {
    // Empty if it has no targets.
    Sequence sequence;
    // As in ChatText.
    bool has_shortened_reply = false;
    // Whether its last token is an EOS that the template did not print. Keep that only if
    // needs_added_eos() holds once all examples are encoded.
    bool has_added_eos = false;
  };

  // `now` is for chat templates that print the date. A resumed run must pass the same one.
  explicit Encoder(hub::Repository repository, std::time_t now = std::time(nullptr),
                   Rules rules = Rules::current);

  Rules rules() const { return rules_; }
  const hub::Tokenizer& tokenizer() const { return tokenizer_; }
  std::optional<hub::TokenId> eos() const { return eos_; }
  // Read on first use, so that an unsupported template is an error only for chat data.
  const std::optional<hub::ChatTemplate>& chat_template();

  // The whole example. Roles past `length` may be wrong, since the caller truncates there.
  Example encode(const Record& record, std::int64_t length);

  // Whether the template closes a reply with nothing, or with text that some reply holds too, so
  // that only an EOS can teach the model to stop.
  bool needs_added_eos() const { return has_plain_end_in_reply_; }
  // How the examples so far were prompted and ended.
  hub::Prompting prompting() const;
  // The fields of messages, and the variables, that have never changed what the template prints.
  std::set<std::string> unused_fields() const;

 private:
  hub::TokenId require_eos() const;
  Sequence encode_completion(const std::string& prompt, const std::string& completion,
                             std::optional<hub::PromptFormat> format);
  Example encode_instruction(const Instruction& record, std::int64_t length);
  Example encode_chat(const Chat& given, std::int64_t length);
  void note_format(hub::PromptFormat format);
  bool note_end(const ChatText& chat, std::span<const hub::TokenId> closing_tokens);
  void note_fields(const hub::ChatTemplate& chat_template, const Chat& chat);
  std::vector<hub::TokenId> encode_text(std::string_view text) const;
  // For a model that has a template: that, or the one that it keeps for tools.
  const hub::ChatTemplate& template_for(const Chat& chat);

  hub::Repository repository_;
  std::time_t now_;
  Rules rules_;
  hub::Tokenizer tokenizer_;
  std::optional<hub::TokenId> bos_, eos_;
  bool sought_template_ = false;
  std::optional<hub::ChatTemplate> chat_template_, tool_template_;
  hub::Prompting prompting_;
  // End markers that are no special token. They mark nothing if a reply holds one too.
  hub::Prompting plain_ends_;
  bool has_plain_end_in_reply_ = false;
  std::map<std::string, bool> is_field_used_;
};

}  // namespace gradatim::data

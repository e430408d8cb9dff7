#include "data/encoder.h"

#include <algorithm>

#include "base/error.h"
#include "data/chat_forms.h"
#include "data/token_offsets.h"
#include "hub/named_tokens.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

using hub::OrderedJson;
using hub::SpecialTokens;
using hub::TokenId;

bool is_special(TokenId id, const hub::Tokenizer& tokenizer) {
  return tokenizer.bytes_of({&id, 1}, SpecialTokens::omit).empty();
}

// What a prompt needs to be written as this chat's was. Tools are the caller's to offer.
nlohmann::json prompt_variables(const Chat& chat) {
  if (!chat.variables.contains(kToolsField)) return chat.variables;
  OrderedJson rest = chat.variables;
  rest.erase(kToolsField);
  return rest.empty() ? nlohmann::json() : nlohmann::json(rest);
}

// Every chat may bring new names, and each costs a rendering.
constexpr std::size_t kMaxFieldsTried = 100;

}  // namespace

Encoder::Encoder(hub::Repository repository, std::time_t now, Rules rules)
    : repository_(std::move(repository)),
      now_(now),
      rules_(rules),
      tokenizer_(rules == Rules::first ? hub::Tokenizer(repository_.get("tokenizer.json"))
                                       : hub::Tokenizer(repository_)) {
  const auto find = rules == Rules::first ? hub::find_stated_token : hub::find_named_token;
  bos_ = find("bos_token", repository_, tokenizer_);
  eos_ = find("eos_token", repository_, tokenizer_);
}

Encoder::Example Encoder::encode(const Record& record, std::int64_t length) {
  if (const auto* text = std::get_if<Text>(&record))
    return {encode_completion("", text->text, std::nullopt)};
  if (const auto* pair = std::get_if<Completion>(&record))
    return {encode_completion(pair->prompt, pair->completion, hub::PromptFormat::plain)};
  if (const auto* chat = std::get_if<Chat>(&record)) return encode_chat(*chat, length);
  if (const auto* task = std::get_if<Instruction>(&record))
    return encode_instruction(*task, length);
  return {};
}

std::vector<TokenId> Encoder::encode_text(std::string_view text) const {
  return hub::encode_with_one_bos(text, tokenizer_, bos_);
}

TokenId Encoder::require_eos() const {
  if (eos_) return *eos_;
  fail("the model '{}' has no token to end an example with; set eos_token_id in its config.json",
       repository_.name());
}

Sequence Encoder::encode_completion(const std::string& prompt, const std::string& completion,
                                    std::optional<hub::PromptFormat> format) {
  if (hub::is_blank(completion)) return {};
  const TokenId eos = require_eos();
  if (format) note_format(*format);
  prompting_.end_tokens.insert(eos);
  std::vector<TokenId> tokens = encode_text(prompt + completion);
  if (tokens.empty() || tokens.back() != eos) tokens.push_back(eos);
  const std::int64_t context =
      prompt.empty() ? 0 : find_boundary(encode_text(prompt), tokens, tokenizer_).ended;
  Sequence sequence;
  sequence.append(std::span(tokens).first(context), Role::context);
  sequence.append(std::span(tokens).subspan(context), Role::target);
  return sequence;
}

Encoder::Example Encoder::encode_instruction(const Instruction& record, std::int64_t length) {
  if (!chat_template()) {
    return {encode_completion(hub::alpaca_prompt(record.instruction, record.input), record.output,
                              hub::PromptFormat::alpaca)};
  }
  return encode_chat(as_chat(record), length);
}

Encoder::Example Encoder::encode_chat(const Chat& given, std::int64_t length) {
  if (!chat_template()) {
    fail(
        "the model '{}' has no chat template; take its instruct version, put a "
        "chat_template.jinja in its folder, or write 'prompt' and 'completion' as strings",
        repository_.name());
  }
  const hub::ChatTemplate& unbound = template_for(given);
  const hub::ChatTemplate bound = unbound.with(given.variables);
  const Chat chat = fit_to_template(given, bound);
  const ChatText written = write_chat(bound, chat, rules_);
  if (written.replies.empty()) return {};
  const nlohmann::json variables = prompt_variables(chat);
  if (prompting_.format != hub::PromptFormat::chat) prompting_.variables = variables;
  if (prompting_.variables != variables) prompting_.variables = nullptr;
  note_format(hub::PromptFormat::chat);
  note_fields(unbound, chat);

  Sequence sequence;
  sequence.append(tokenizer_.encode(written.text, SpecialTokens::omit), Role::context);
  const TokenOffsets offsets(written.text, sequence.tokens, tokenizer_, rules_);
  bool ends_in_text = false;
  std::int64_t begin = 0;
  for (const hub::Reply& reply : written.replies) {
    // Replies past `length` are cut, but the last still shows how the template ends one.
    const bool is_last = &reply == &written.replies.back();
    if (begin >= length && !is_last) continue;
    begin = offsets.boundary_at(reply.begin).ended;
    // Generation stops at the end marker, so a newline after it is not a target.
    const std::int64_t content_end = offsets.boundary_at(reply.content_end).started;
    const std::int64_t end = offsets.boundary_at(reply.end).started;
    if (is_last) {
      // Calls may end with a marker of their own, and then have no other closing.
      const std::int64_t closing =
          content_end - (reply.has_tool_calls && content_end >= end ? 1 : 0);
      ends_in_text = note_end(
          written, std::span(sequence.tokens).subspan(closing, std::max(end, closing) - closing));
    }
    for (std::int64_t i = begin; i < end; ++i) {
      sequence.roles[i] = Role::target;
      if (i >= content_end && is_special(sequence.tokens[i], tokenizer_)) break;
    }
  }
  const bool adds_eos =
      ends_in_text && rules_ != Rules::first && eos_ && sequence.tokens.back() != eos_;
  if (adds_eos) sequence.append({&*eos_, 1}, Role::target);
  return {std::move(sequence), written.has_shortened_reply, adds_eos};
}

void Encoder::note_format(hub::PromptFormat format) {
  prompting_.format = std::max(format, prompting_.format.value_or(format));
}

// `closing_tokens` are those after the content of the last reply. Returns whether the chat ends
// there, with no special token.
bool Encoder::note_end(const ChatText& chat, std::span<const TokenId> closing_tokens) {
  for (const TokenId id : closing_tokens) {
    if (!is_special(id, tokenizer_)) continue;
    prompting_.end_tokens.insert(id);
    return false;
  }
  const std::string_view text = chat.text;
  // Before another message, a closing of ordinary text has no sure end.
  if (chat.replies.back().end < text.size()) return false;
  std::string_view marker = text.substr(chat.replies.back().content_end);
  if (!hub::is_blank(marker)) marker = hub::trim_start(hub::trim_end(marker));
  for (const hub::Reply& reply : chat.replies) {
    has_plain_end_in_reply_ |=
        text.substr(reply.begin, reply.content_end - reply.begin).find(marker) !=
        std::string_view::npos;
  }
  if (has_plain_end_in_reply_ && rules_ != Rules::first)
    prompting_.end_tokens.insert(require_eos());
  const auto token = std::ranges::find(closing_tokens, marker,
                                       [&](TokenId id) { return tokenizer_.bytes_of({&id, 1}); });
  if (token != closing_tokens.end()) {
    plain_ends_.end_tokens.insert(*token);
  } else {
    plain_ends_.end_strings.emplace(marker);
  }
  return true;
}

hub::Prompting Encoder::prompting() const {
  hub::Prompting all = prompting_;
  if (has_plain_end_in_reply_) return all;
  all.end_tokens.insert(plain_ends_.end_tokens.begin(), plain_ends_.end_tokens.end());
  all.end_strings = plain_ends_.end_strings;
  return all;
}

// Renders the chat without each field that is not yet known to matter.
void Encoder::note_fields(const hub::ChatTemplate& chat_template, const Chat& chat) {
  std::set<std::string> names;
  const auto add_names = [&](const OrderedJson& object) {
    for (const auto& [name, value] : object.items()) {
      if (name == hub::kContentField || name == hub::kToolCallsField) continue;
      if (is_field_used_.size() < kMaxFieldsTried) is_field_used_.try_emplace(name, false);
      const auto known = is_field_used_.find(name);
      if (known != is_field_used_.end() && !known->second) names.insert(name);
    }
  };
  add_names(chat.variables);
  for (const hub::Message& message : chat.messages) add_names(message.fields);

  const auto printed = [&](const Chat& of) {
    const hub::ChatTemplate bound = chat_template.with(of.variables);
    return bound.render(of.messages, /*add_generation_prompt=*/false) +
           bound.render(of.messages, /*add_generation_prompt=*/true);
  };
  std::optional<std::string> whole;
  for (const std::string& name : names) {
    Chat without = chat;
    if (without.variables.contains(name)) without.variables.erase(name);
    for (hub::Message& message : without.messages) {
      if (message.fields.contains(name)) message.fields.erase(name);
    }
    try {
      if (!whole) whole = printed(chat);
      is_field_used_[name] = printed(without) != *whole;
    } catch (const Error&) {
      is_field_used_[name] = true;  // The template cannot do without it.
    }
  }
}

std::set<std::string> Encoder::unused_fields() const {
  std::set<std::string> names;
  for (const auto& [name, is_used] : is_field_used_) {
    if (!is_used) names.insert(name);
  }
  return names;
}

const std::optional<hub::ChatTemplate>& Encoder::chat_template() {
  if (!sought_template_) {
    chat_template_ = hub::ChatTemplate::find(
        repository_, now_,
        rules_ == Rules::first ? hub::read_stated_tokens : hub::read_named_tokens);
  }
  sought_template_ = true;
  return chat_template_;
}

const hub::ChatTemplate& Encoder::template_for(const Chat& chat) {
  if (!chat.variables.contains(kToolsField) || chat.variables[kToolsField].empty())
    return *chat_template_;
  if (!tool_template_)
    tool_template_ = hub::ChatTemplate::find_for_tools(repository_, now_).value_or(*chat_template_);
  return *tool_template_;
}

}  // namespace gradatim::data

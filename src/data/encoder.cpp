#include "data/encoder.h"

#include <algorithm>

#include "base/error.h"
#include "hub/named_tokens.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

using hub::SpecialTokens;
using hub::TokenId;

bool is_blank(std::string_view text) { return hub::trim_start(text).empty(); }

bool is_special(TokenId id, const hub::Tokenizer& tokenizer) {
  return tokenizer.decode({&id, 1}, SpecialTokens::omit).empty();
}

// For an offset in a text: how many tokens end at or before it, and how many start before it.
struct Boundary {
  std::int64_t ended, started;
};

// Locates the end of a prefix among the tokens of the whole text. The prefix's own tokens may
// differ from those near its end, so the last few are matched by byte length.
Boundary find_boundary(std::span<const TokenId> start, std::span<const TokenId> whole,
                       const hub::Tokenizer& tokenizer) {
  std::int64_t count = std::ranges::mismatch(start, whole).in1 - start.begin();
  std::int64_t bytes = std::ssize(tokenizer.decode(start.subspan(count), SpecialTokens::omit));
  while (bytes > 0 && count < std::ssize(whole)) {
    bytes -= std::ssize(tokenizer.decode(whole.subspan(count++, 1)));
  }
  return {bytes < 0 ? count - 1 : count, count};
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
  if (is_blank(completion)) return {};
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
  const std::string request =
      is_blank(record.input) ? record.instruction : record.instruction + "\n\n" + record.input;
  return encode_chat({.messages = {{"user", request}, {"assistant", record.output}}}, length);
}

Encoder::Example Encoder::encode_chat(const Chat& chat, std::int64_t length) {
  if (!chat_template()) {
    fail(
        "the model '{}' has no chat template; take its instruct version, put a "
        "chat_template.jinja in its folder, or write 'prompt' and 'completion' as strings",
        repository_.name());
  }
  const ChatText written = write_chat(chat_template_->with(chat.variables), chat, rules_);
  if (written.replies.empty()) return {};
  if (prompting_.format != hub::PromptFormat::chat) prompting_.variables = chat.variables;
  if (prompting_.variables != chat.variables) prompting_.variables = nullptr;
  note_format(hub::PromptFormat::chat);
  note_fields(chat);

  const std::string& text = written.text;
  Sequence sequence;
  sequence.append(tokenizer_.encode(text, SpecialTokens::omit), Role::context);
  const auto boundary_at = [&](std::size_t offset) {
    if (offset == text.size()) return Boundary{sequence.size(), sequence.size()};
    const std::string_view start = std::string_view(text).substr(0, offset);
    return find_boundary(tokenizer_.encode(start, SpecialTokens::omit), sequence.tokens,
                         tokenizer_);
  };
  bool ends_in_text = false;
  std::int64_t begin = 0;
  for (const hub::Reply& reply : written.replies) {
    // Replies past `length` are cut, but the last still shows how the template ends one.
    const bool is_last = &reply == &written.replies.back();
    if (begin >= length && !is_last) continue;
    begin = boundary_at(reply.begin).ended;
    // Generation stops at the end marker, so a newline after it is not a target.
    const std::int64_t content_end = boundary_at(reply.content_end).started;
    const std::int64_t end = boundary_at(reply.end).started;
    if (is_last) {
      ends_in_text =
          note_end(written, std::span(sequence.tokens)
                                .subspan(content_end, std::max(end, content_end) - content_end));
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
  if (!is_blank(marker)) marker = hub::trim_start(hub::trim_end(marker));
  for (const auto& [begin, content_end, end] : chat.replies) {
    has_plain_end_in_reply_ |=
        text.substr(begin, content_end - begin).find(marker) != std::string_view::npos;
  }
  if (has_plain_end_in_reply_ && rules_ != Rules::first)
    prompting_.end_tokens.insert(require_eos());
  const auto token = std::ranges::find(closing_tokens, marker,
                                       [&](TokenId id) { return tokenizer_.decode({&id, 1}); });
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
void Encoder::note_fields(const Chat& chat) {
  std::set<std::string> names;
  const auto add_names = [&](const nlohmann::json& object) {
    for (const auto& [name, value] : object.items()) {
      if (is_field_used_.size() < kMaxFieldsTried) is_field_used_.try_emplace(name, false);
      const auto known = is_field_used_.find(name);
      if (known != is_field_used_.end() && !known->second) names.insert(name);
    }
  };
  add_names(chat.variables);
  for (const hub::Message& message : chat.messages) add_names(message.fields);

  const auto printed = [&](const Chat& of) {
    const hub::ChatTemplate bound = chat_template_->with(of.variables);
    return bound.render(of.messages, /*add_generation_prompt=*/false) +
           bound.render(of.messages, /*add_generation_prompt=*/true);
  };
  for (const std::string& name : names) {
    Chat without = chat;
    if (without.variables.contains(name)) without.variables.erase(name);
    for (hub::Message& message : without.messages) {
      if (message.fields.contains(name)) message.fields.erase(name);
    }
    try {
      is_field_used_[name] = printed(without) != printed(chat);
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

}  // namespace gradatim::data

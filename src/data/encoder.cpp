#include "data/encoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "hub/named_tokens.h"
#include "hub/reply.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

using hub::SpecialTokens;
using hub::TokenId;

bool is_blank(std::string_view text) { return hub::trim_start(text).empty(); }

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

// The prompt of Stanford's Alpaca, for models that have no chat template.
std::string alpaca_prompt(const Instruction& record) {
  const bool has_input = !is_blank(record.input);
  return fmt::format(
      "Below is an instruction that describes a task{}. Write a response that appropriately "
      "completes the request.\n\n### Instruction:\n{}\n\n{}### Response:\n",
      has_input ? ", paired with an input that provides further context" : "", record.instruction,
      has_input ? "### Input:\n" + record.input + "\n\n" : "");
}

}  // namespace

Encoder::Encoder(hub::Repository repository, std::time_t now)
    : repository_(std::move(repository)),
      now_(now),
      tokenizer_(repository_.get("tokenizer.json")),
      bos_(hub::find_named_token("bos_token", repository_, tokenizer_)),
      eos_(hub::find_named_token("eos_token", repository_, tokenizer_)) {}

Sequence Encoder::encode(const Record& record, std::int64_t length) {
  if (const auto* text = std::get_if<Text>(&record)) return encode_completion("", text->text);
  if (const auto* pair = std::get_if<Completion>(&record)) {
    return encode_completion(pair->prompt, pair->completion);
  }
  if (const auto* chat = std::get_if<Chat>(&record)) return encode_chat(*chat, length);
  return encode_instruction(std::get<Instruction>(record), length);
}

std::vector<TokenId> Encoder::encode_text(std::string_view text) const {
  std::vector<TokenId> tokens = tokenizer_.encode(text);
  // Text rendered from a template already starts with BOS, and the tokenizer has added another.
  if (tokens.size() >= 2 && tokens[0] == bos_ && tokens[1] == bos_) tokens.erase(tokens.begin());
  return tokens;
}

Sequence Encoder::encode_completion(const std::string& prompt,
                                    const std::string& completion) const {
  if (is_blank(completion)) return {};
  if (!eos_) {
    fail("the model '{}' has no token to end an example with; set eos_token_id in its config.json",
         repository_.name());
  }
  std::vector<TokenId> tokens = encode_text(prompt + completion);
  if (tokens.empty() || tokens.back() != eos_) tokens.push_back(*eos_);
  const std::int64_t context =
      prompt.empty() ? 0 : find_boundary(encode_text(prompt), tokens, tokenizer_).ended;
  Sequence sequence;
  sequence.append(std::span(tokens).first(context), Role::context);
  sequence.append(std::span(tokens).subspan(context), Role::target);
  return sequence;
}

Sequence Encoder::encode_instruction(const Instruction& record, std::int64_t length) {
  if (!chat_template()) return encode_completion(alpaca_prompt(record), record.output);
  const std::string request =
      is_blank(record.input) ? record.instruction : record.instruction + "\n\n" + record.input;
  return encode_chat({{{"user", request}, {"assistant", record.output}}}, length);
}

Sequence Encoder::encode_chat(const Chat& chat, std::int64_t length) {
  if (!chat_template()) {
    fail(
        "the model '{}' has no chat template; take its instruct version, put a "
        "chat_template.jinja in its folder, or write 'prompt' and 'completion' as strings",
        repository_.name());
  }
  std::vector<std::size_t> replies;
  for (std::size_t i = chat.prompt_size; i < chat.messages.size(); ++i) {
    const auto& [role, content] = chat.messages[i];
    if (role == "assistant" && !is_blank(content)) replies.push_back(i);
  }
  if (replies.empty()) return {};

  const std::string text = chat_template_->render(chat.messages, /*add_generation_prompt=*/false);
  Sequence sequence;
  sequence.append(tokenizer_.encode(text, SpecialTokens::omit), Role::context);
  const auto boundary_at = [&](std::size_t offset) {
    if (offset == text.size()) return Boundary{sequence.size(), sequence.size()};
    const std::string_view start = std::string_view(text).substr(0, offset);
    return find_boundary(tokenizer_.encode(start, SpecialTokens::omit), sequence.tokens,
                         tokenizer_);
  };
  const auto is_special = [&](TokenId id) {
    return tokenizer_.decode({&id, 1}, SpecialTokens::omit).empty();
  };
  for (const std::size_t index : replies) {
    const hub::Reply reply = hub::find_reply(*chat_template_, chat.messages, index, text);
    const std::int64_t begin = boundary_at(reply.begin).ended;
    if (begin >= length) break;
    // Generation stops at the end marker, so a newline after it is not a target.
    const std::int64_t content_end = boundary_at(reply.content_end).started;
    const std::int64_t end = boundary_at(reply.end).started;
    for (std::int64_t i = begin; i < end; ++i) {
      sequence.roles[i] = Role::target;
      if (i >= content_end && is_special(sequence.tokens[i])) break;
    }
  }
  return sequence;
}

const std::optional<hub::ChatTemplate>& Encoder::chat_template() {
  if (!sought_template_) chat_template_ = hub::ChatTemplate::find(repository_, now_);
  sought_template_ = true;
  return chat_template_;
}

}  // namespace gradatim::data

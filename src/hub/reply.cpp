#include "hub/reply.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace gradatim::hub {
namespace {

constexpr std::string_view kStandIn = "\1reply\1";

// In bytes, of whole characters.
std::size_t common_prefix(std::string_view a, std::string_view b) {
  std::size_t size = std::ranges::mismatch(a, b).in1 - a.begin();
  while (size < a.size() && (a[size] & 0xC0) == 0x80) --size;
  return size;
}

std::size_t common_suffix(std::string_view a, std::string_view b) {
  std::size_t size = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
  while (size > 0 && (a[a.size() - size] & 0xC0) == 0x80) --size;
  return size;
}

using Messages = std::vector<Message>;

Messages copy_of(std::span<const Message> messages) { return {messages.begin(), messages.end()}; }

struct Surroundings {
  std::string before, after;
};

[[noreturn]] void fail_to_find(std::size_t index) {
  fail(
      "cannot tell where the chat template puts message {}, so it cannot be learned; write the "
      "chat out as a 'prompt' and a 'completion'",
      index + 1);
}

std::string render_with_stand_in(const ChatTemplate& chat_template, Messages messages,
                                 std::size_t index) {
  Message& message = messages[index];
  message.content = kStandIn;
  if (has_parts(message))
    message.fields[kContentField] = OrderedJson::array({text_part(message.content)});
  return chat_template.render(messages, /*add_generation_prompt=*/false);
}

Surroundings surroundings(const ChatTemplate& chat_template, std::span<const Message> messages,
                          std::size_t index) {
  const std::string text = render_with_stand_in(chat_template, copy_of(messages), index);
  const std::size_t at = text.find(kStandIn);
  if (at == std::string::npos || at != text.rfind(kStandIn)) fail_to_find(index);
  return {text.substr(0, at), text.substr(at + kStandIn.size())};
}

// The size of the generation prompt for `messages[index]`, if `text` starts with that.
std::optional<std::size_t> prompt_size(const ChatTemplate& chat_template,
                                       std::span<const Message> messages, std::size_t index,
                                       std::string_view text) {
  if (index == 0) return std::nullopt;
  const std::string prompt =
      chat_template.render(messages.first(index), /*add_generation_prompt=*/true);
  return text.starts_with(prompt) ? std::optional(prompt.size()) : std::nullopt;
}

bool is_question(const Message& message) { return message.role == "user"; }

bool has_reasoning(const Message& message) {
  return std::ranges::any_of(std::array{"reasoning_content", "reasoning", "thinking"},
                             [&](const char* name) {
                               const auto field = message.fields.find(name);
                               return field != message.fields.end() && field->is_string() &&
                                      !field->get_ref<const std::string&>().empty();
                             });
}

// Where a message with calls or reasoning starts, if the generation prompt does not show it: where
// the chat departs from one in which that turn ends with a plain reply instead.
std::size_t find_departure(const ChatTemplate& chat_template, std::span<const Message> messages,
                           std::size_t index, std::string_view text) {
  Messages plain = copy_of(messages.first(index));
  plain.push_back({"assistant", std::string(kStandIn)});
  plain.insert(plain.end(), std::ranges::find_if(messages.subspan(index), is_question),
               messages.end());
  const std::string answered = chat_template.render(plain, /*add_generation_prompt=*/false);
  const std::size_t begin = common_prefix(answered, text);
  // If they part before the previous message, that would be learned too.
  if (index > 0 &&
      begin < common_prefix(answered, render_with_stand_in(chat_template, plain, index - 1)))
    fail_to_find(index);
  return begin;
}

// Where `text`, which is the messages rendered, has the name of the last call of one of them.
std::size_t find_last_call(const ChatTemplate& chat_template, std::span<const Message> messages,
                           std::size_t index, std::string_view text) {
  Messages renamed = copy_of(messages);
  function_of(renamed[index].fields[kToolCallsField].back())["name"] = kStandIn;
  const std::size_t at =
      common_prefix(text, chat_template.render(renamed, /*add_generation_prompt=*/false));
  if (at == text.size()) fail_to_find(index);
  return at;
}

// What the template puts after a plain reply to the last question in `history`.
std::string plain_closing(const ChatTemplate& chat_template, std::span<const Message> history) {
  Messages plain(history.begin(),
                 std::find_if(history.rbegin(), history.rend(), is_question).base());
  plain.push_back({.role = "assistant"});
  return surroundings(chat_template, plain, plain.size() - 1).after;
}

// No placeholder can stand for calls, whose layout is the template's own. They end where the chat
// would, if it stopped after them.
Reply find_calls(const ChatTemplate& chat_template, std::span<const Message> messages,
                 std::size_t index, std::string_view text) {
  const std::optional<std::size_t> prompt = prompt_size(chat_template, messages, index, text);
  const std::size_t begin = prompt ? *prompt : find_departure(chat_template, messages, index, text);
  const std::size_t name = find_last_call(chat_template, messages, index, text);
  if (name < begin) fail_to_find(index);

  const std::span<const Message> so_far = messages.first(index + 1);
  std::string tail = chat_template.render(so_far, /*add_generation_prompt=*/false);
  tail.erase(0, find_last_call(chat_template, so_far, index, tail));
  const std::size_t size = common_prefix(tail, text.substr(name));
  const std::size_t closing = common_suffix(tail, plain_closing(chat_template, so_far));
  return {begin, name + std::min(size, tail.size() - closing), name + size, true};
}

}  // namespace

// Rendering ever longer prefixes of the chat would not work: templates treat the last message
// differently, as Qwen3's does its reasoning. So the reply is swapped for a placeholder instead.
Reply find_reply(const ChatTemplate& chat_template, std::span<const Message> messages,
                 std::size_t index, std::string_view text) {
  if (has_tool_calls(messages[index])) return find_calls(chat_template, messages, index, text);
  const auto [before, after] = surroundings(chat_template, messages, index);
  if (!text.ends_with(after)) fail_to_find(index);
  const std::size_t content_end = text.size() - after.size();
  std::size_t begin = std::min(common_prefix(before, text), content_end);

  // The model also generates whatever comes between the generation prompt and the content.
  if (const std::optional<std::size_t> prompt = prompt_size(chat_template, messages, index, text)) {
    begin = std::min(begin, *prompt);
  } else if (has_reasoning(messages[index])) {
    begin = std::min(begin, find_departure(chat_template, messages, index, text));
  }

  // The closing is what follows the reply both here and when the chat stops after it.
  const std::string closing =
      index + 1 == messages.size()
          ? after
          : surroundings(chat_template, messages.first(index + 1), index).after;
  return {begin, content_end, content_end + common_prefix(closing, after)};
}

}  // namespace gradatim::hub

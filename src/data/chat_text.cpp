#include "data/chat_text.h"

#include <algorithm>
#include <cctype>

#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

std::string without_space(std::string_view text) {
  std::string rest(hub::trim_start(hub::trim_end(text)));
  std::erase_if(rest, [](unsigned char c) { return std::isspace(c) != 0; });
  return rest;
}

// Trimming a reply, or laying out its thoughts afresh, loses nothing. Its opening tag may lie in
// the generation prompt.
bool is_shortened(std::string_view text, const hub::Reply& reply, std::string_view content) {
  const std::string_view printed = text.substr(reply.begin, reply.content_end - reply.begin);
  if (printed.ends_with(content)) return false;
  const std::string whole = without_space(content);
  if (reply.has_tool_calls)
    return without_space(text.substr(0, reply.content_end)).find(whole) == std::string::npos;
  return without_space(printed).size() < whole.size() &&
         !without_space(text.substr(0, reply.content_end)).ends_with(whole);
}

// What is left to write of `content` after a prompt that may have opened it, as with "<think>\n".
std::string_view after_prompt(std::string_view prompt, std::string_view content) {
  const std::string_view start = hub::trim_start(content);
  const std::size_t tag_end = start.find_first_of(">]");
  const std::string_view opened = hub::trim_end(prompt);
  if (tag_end == std::string_view::npos || !opened.ends_with(start.substr(0, tag_end + 1)))
    return content;
  const std::string_view rest = start.substr(tag_end + 1);
  return opened.size() < prompt.size() ? hub::trim_start(rest) : rest;
}

// `text` is the rendered chat, which ends with a reply. Makes that whole, and returns where it
// lies.
hub::Reply restore_last_reply(const hub::ChatTemplate& chat_template,
                              std::span<const hub::Message> messages, std::string& text) {
  const std::size_t index = messages.size() - 1;
  const hub::Reply printed = hub::find_reply(chat_template, messages, index, text);
  if (!is_shortened(text, printed, messages.back().content)) return printed;

  const std::string closing = text.substr(printed.content_end);
  text = chat_template.render(messages.first(index), /*add_generation_prompt=*/true);
  const std::size_t begin = text.size();
  text += after_prompt(text, messages.back().content);
  const std::size_t content_end = text.size();
  text += closing;
  return {begin, content_end, text.size()};
}

}  // namespace

ChatText write_chat(const hub::ChatTemplate& chat_template, const Chat& chat, Rules rules) {
  std::span<const hub::Message> messages = chat.messages;
  std::vector<std::size_t> learned;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (messages[i].role == "assistant" && !chat.context.contains(i) &&
        (hub::has_tool_calls(messages[i]) || !hub::is_blank(messages[i].content)))
      learned.push_back(i);
  }
  if (learned.empty()) return {};

  std::string text = chat_template.render(messages, /*add_generation_prompt=*/false);
  ChatText written{.text = text};
  const auto find_whole = [&](std::size_t index) {
    const hub::Reply reply = hub::find_reply(chat_template, messages, index, text);
    const bool is_whole =
        rules == Rules::first || !is_shortened(text, reply, messages[index].content);
    // Some templates print no text beside calls, which are learned all the same.
    written.has_shortened_reply |= !is_whole && reply.has_tool_calls;
    return is_whole || reply.has_tool_calls ? std::optional(reply) : std::nullopt;
  };
  std::optional<hub::Reply> last = find_whole(learned.back());
  if (!last) {
    messages = messages.first(learned.back() + 1);
    text = chat_template.render(messages, /*add_generation_prompt=*/false);
    written.text = text;
    last = restore_last_reply(chat_template, messages, written.text);
  }
  // The two texts are the same up to the last reply, unless the generation prompt changes history.
  const std::size_t shared = std::ranges::mismatch(text, written.text).in1 - text.begin();
  for (const std::size_t index : std::span(learned).first(learned.size() - 1)) {
    if (const auto reply = find_whole(index); reply && reply->end <= shared) {
      written.replies.push_back(*reply);
    } else {
      written.has_shortened_reply = true;
    }
  }
  written.replies.push_back(*last);
  return written;
}

}  // namespace gradatim::data

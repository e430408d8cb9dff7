#include "hub/reply.h"

#include <algorithm>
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

struct Surroundings {
  std::string before, after;
};

[[noreturn]] void fail_to_find(std::size_t index) {
  fail(
      "cannot tell where the chat template puts message {}, so it cannot be learned; write the "
      "chat out as a 'prompt' and a 'completion'",
      index + 1);
}

Surroundings surroundings(const ChatTemplate& chat_template, std::span<const Message> messages,
                          std::size_t index) {
  std::vector<Message> changed(messages.begin(), messages.end());
  changed[index].content = kStandIn;
  const std::string text = chat_template.render(changed, /*add_generation_prompt=*/false);
  const std::size_t at = text.find(kStandIn);
  if (at == std::string::npos || at != text.rfind(kStandIn)) fail_to_find(index);
  return {text.substr(0, at), text.substr(at + kStandIn.size())};
}

}  // namespace

// Rendering ever longer prefixes of the chat would not work: templates treat the last message
// differently, as Qwen3's does its reasoning. So the reply is swapped for a placeholder instead.
Reply find_reply(const ChatTemplate& chat_template, std::span<const Message> messages,
                 std::size_t index, std::string_view text) {
  const auto [before, after] = surroundings(chat_template, messages, index);
  if (!text.ends_with(after)) fail_to_find(index);
  const std::size_t content_end = text.size() - after.size();
  std::size_t begin = std::min(common_prefix(before, text), content_end);

  // The model also generates whatever comes between the generation prompt and the content.
  if (index > 0) {
    const std::string prompt =
        chat_template.render(messages.first(index), /*add_generation_prompt=*/true);
    if (text.starts_with(prompt)) begin = std::min(begin, prompt.size());
  }

  // The closing is what follows the reply both here and when the chat stops after it.
  const std::string closing =
      index + 1 == messages.size()
          ? after
          : surroundings(chat_template, messages.first(index + 1), index).after;
  return {begin, content_end, content_end + common_prefix(closing, after)};
}

}  // namespace gradatim::hub

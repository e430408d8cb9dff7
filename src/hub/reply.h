#pragma once

#include "hub/chat_template.h"

namespace gradatim::hub {

// Where a reply lies in a rendered chat, in bytes.
struct Reply {
  // From where the model would start to write, to the end of the message's content and calls.
  std::size_t begin, content_end;
  // The end of what the template closes a reply with.
  std::size_t end;
  bool has_tool_calls = false;
};

// Finds `messages[index]` in `text`, which is all the messages rendered without a generation
// prompt. A template that does not print the content just once, or the last call, is an Error.
Reply find_reply(const ChatTemplate& chat_template, std::span<const Message> messages,
                 std::size_t index, std::string_view text);

}  // namespace gradatim::hub

// A chat as text, and the parts of it that are learned.
#pragma once

#include "data/reading.h"
#include "data/record.h"
#include "hub/reply.h"

namespace gradatim::data {

struct ChatText {
  std::string text;
  // In order. With none, there is no text either.
  std::vector<hub::Reply> replies;
  // Whether the template prints only part of some reply. That is context, unless it calls tools.
  bool has_shortened_reply = false;
};

// The text is the template's, but for one thing. Templates of reasoning models remove the thoughts
// from a reply, since they take it for history. The last reply is then put back whole after the
// generation prompt, as the model is to write it, and an earlier one is not learned.
ChatText write_chat(const hub::ChatTemplate& chat_template, const Chat& chat, Rules rules);

}  // namespace gradatim::data

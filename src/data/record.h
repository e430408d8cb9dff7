// One example of a data file, whatever the file's format.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "hub/chat_template.h"

namespace gradatim::data {

struct Text {
  std::string text;
};

struct Completion {
  std::string prompt, completion;
};

inline constexpr const char* kToolsField = "tools";

struct Chat {
  std::vector<hub::Message> messages;
  // The positions of the messages that are not learned, even if they are replies.
  std::set<std::size_t> context;
  // For the template, as an object; or null. The chat's `tools` are one of them.
  hub::OrderedJson variables;
};

// A question, any context for it, and its answer, by Alpaca's names for them.
struct Instruction {
  std::string instruction, input, output;
};

// A record whose label is false, or whose weight is 0.
struct Unwanted {};

using Record = std::variant<Text, Completion, Chat, Instruction, Unwanted>;

// One exchange, with a blank line before the input.
Chat as_chat(const Instruction& task);

// Whether the value is text that the record holds already, or a list of such. Data sets often keep
// the parts that a prompt was made from.
bool repeats_part_of(const Record& record, const hub::OrderedJson& value);

// Called with each record and the line that it starts on.
using RecordVisitor = std::function<void(const Record&, std::int64_t line)>;

}  // namespace gradatim::data

// One example of a data file, whatever the file's format.
#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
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

struct Chat {
  std::vector<hub::Message> messages;
  // The number of leading messages that form the prompt. Replies among them are not targets.
  std::size_t prompt_size = 0;
};

// Alpaca's fields.
struct Instruction {
  std::string instruction, input, output;
};

using Record = std::variant<Text, Completion, Chat, Instruction>;

// Called with each record and the line that it starts on.
using RecordVisitor = std::function<void(const Record&, std::int64_t line)>;

// From a JSON object. Its fields may be named in any letter case, and others are ignored.
Record make_record(const nlohmann::json& object);

// A field's or a role's name, trimmed and in lower case.
std::string plain_name(std::string_view name);

}  // namespace gradatim::data

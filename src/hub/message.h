#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace gradatim::hub {

// Templates print tools and their arguments with the keys in the order that they were given.
using OrderedJson = nlohmann::ordered_json;

struct Message {
  // Both are UTF-8.
  std::string role, content;
  // Any others, such as reasoning_content or tool_calls, as an object; or null. A `content` here,
  // which is a list of parts or null, is what the template gets in place of the text.
  OrderedJson fields;
};

inline constexpr const char* kContentField = "content";
inline constexpr const char* kToolCallsField = "tool_calls";

inline bool has_tool_calls(const Message& message) {
  return message.fields.contains(kToolCallsField);
}

inline bool has_parts(const Message& message) {
  return message.fields.contains(kContentField) && message.fields[kContentField].is_array();
}

inline OrderedJson text_part(std::string text) {
  return {{"type", "text"}, {"text", std::move(text)}};
}

// The object that has a call's `name` and `arguments`. OpenAI's format wraps it, and others do not.
inline OrderedJson& function_of(OrderedJson& call) {
  return call.contains("function") ? call["function"] : call;
}

}  // namespace gradatim::hub

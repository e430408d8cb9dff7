#include "data/record.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/tokenizer/unicode.h"

namespace gradatim::data {
namespace {

using Json = nlohmann::json;

// Null counts as absent, since tables that are saved as JSON fill their gaps with it.
const Json* find(const Json& object, std::string_view name) {
  const Json* found = nullptr;
  for (const auto& [key, value] : object.items()) {
    if (value.is_null() || plain_name(key) != name) continue;
    if (found != nullptr) fail("'{}' is given twice; keep one", name);
    found = &value;
  }
  return found;
}

const Json& get(const Json& object, std::string_view name) {
  const Json* value = find(object, name);
  if (value == nullptr) fail("'{}' is missing or null; add it, or remove the record", name);
  return *value;
}

std::string get_string(const Json& object, std::string_view name) {
  const Json& value = get(object, name);
  if (!value.is_string()) fail("'{}' must be a string, not a JSON {}", name, value.type_name());
  return value;
}

// These fields are part of the example, which would mean something else without them.
void refuse_fields(const Json& object, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const Json* value = find(object, name);
    // JSON counts no string as empty.
    if (value != nullptr && !value->empty() && *value != Json("")) {
      fail("'{}' is not supported; write it into the 'content' of 'messages'", name);
    }
  }
}

hub::Message make_message(const Json& object) {
  constexpr std::array kRoles = {"system", "user", "assistant", "tool"};
  if (!object.is_object()) fail("it must be an object with 'role' and 'content'");
  refuse_fields(object, {"tool_calls", "reasoning_content"});
  const std::string role = plain_name(get_string(object, "role"));
  if (std::ranges::count(kRoles, role) == 0) {
    fail("its role is '{:.40}', and must be one of {}", role, fmt::join(kRoles, ", "));
  }
  return {role, get_string(object, "content")};
}

void add_messages(const Json& object, std::string_view name, Chat& chat) {
  refuse_fields(object, {"tools"});
  const Json& list = get(object, name);
  if (!list.is_array()) {
    fail("'{}' must be a list of messages, not a JSON {}", name, list.type_name());
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    try {
      chat.messages.push_back(make_message(list[i]));
    } catch (const Error& error) {
      fail("message {} of '{}': {}", i + 1, name, error.what());
    }
  }
}

Record make_completion(const Json& object) {
  if (!get(object, "prompt").is_array()) {
    return Completion{get_string(object, "prompt"), get_string(object, "completion")};
  }
  Chat chat;
  add_messages(object, "prompt", chat);
  chat.prompt_size = chat.messages.size();
  add_messages(object, "completion", chat);
  return chat;
}

[[noreturn]] void fail_unknown(const Json& object) {
  std::vector<std::string> names;
  for (const auto& [key, value] : object.items()) {
    names.push_back(fmt::format("'{}'{}", key, value.is_null() ? " (null)" : ""));
  }
  fail(
      "the fields must be 'text', or 'prompt' and 'completion', or 'messages', or 'instruction' "
      "and 'output'; found {:.200}",
      names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace

Record make_record(const Json& object) {
  const auto has = [&](std::string_view name) { return find(object, name) != nullptr; };
  // The most structured first: data sets often add a 'text' or a 'prompt' made from the rest.
  if (has("messages")) {
    Chat chat;
    add_messages(object, "messages", chat);
    return chat;
  }
  if (has("completion")) return make_completion(object);
  if (has("instruction") && has("output")) {
    refuse_fields(object, {"system", "history"});
    return Instruction{get_string(object, "instruction"),
                       has("input") ? get_string(object, "input") : "",
                       get_string(object, "output")};
  }
  if (!has("text")) fail_unknown(object);
  return Text{get_string(object, "text")};
}

std::string plain_name(std::string_view name) {
  std::string plain(hub::trim_start(hub::trim_end(name)));
  for (char& c : plain) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return plain;
}

}  // namespace gradatim::data

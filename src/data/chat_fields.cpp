#include "data/chat_fields.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/json_text.h"
#include "data/tool_fields.h"

namespace gradatim::data {
namespace {

// By the names that OpenAI, Axolotl, ms-swift and others give the switch.
bool take_is_learned(Fields& message, std::string_view role) {
  bool is_learned = true;
  for (const std::string_view name :
       {"weight", "train", "training", "loss", "loss_mask", "label"}) {
    const OrderedJson* value = message.take(name);
    if (value == nullptr) continue;
    const std::optional<bool> is_on = as_switch(*value);
    if (!is_on)
      fail("its '{}' is {:.40}, and must be 0 or 1, or false or true", name, value->dump());
    // A weight of 1 is the default, and some files spell it out on every message.
    if (*is_on && role != "assistant" && name != "weight")
      fail("its '{}' asks to learn it, but only the assistant's are learned; remove that", name);
    is_learned &= *is_on;
  }
  return is_learned;
}

// OpenAI's roles, and ShareGPT's names for them.
constexpr auto kRoles =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"system", "system"},
                                                                  {"developer", "developer"},
                                                                  {"user", "user"},
                                                                  {"assistant", "assistant"},
                                                                  {"tool", "tool"},
                                                                  {"human", "user"},
                                                                  {"gpt", "assistant"},
                                                                  {"chatgpt", "assistant"},
                                                                  {"model", "assistant"},
                                                                  {"function_call", "assistant"},
                                                                  {"function", "tool"},
                                                                  {"function_response", "tool"},
                                                                  {"observation", "tool"},
                                                                  {"ipython", "tool"}});

std::string role_named(const std::string& name) {
  const auto* known = std::ranges::find(kRoles, name, &decltype(kRoles)::value_type::first);
  if (known == kRoles.end()) {
    fail("its role is '{:.40}', and must be one of system, developer, user, assistant, tool", name);
  }
  return std::string(known->second);
}

std::string text_of_part(const OrderedJson& part) {
  if (part.is_string()) return part;
  if (!part.is_object())
    fail("a part of its content is a JSON {}, and must be an object", part.type_name());
  Fields fields(part);
  const bool has_type = fields.find("type") != nullptr;
  const std::string type = has_type ? fields.require_text("type") : "text";
  for (const Fields::Field& field : fields.rest()) {
    if (!has_type && field.name != "text")
      fail("a part of its content has '{:.40}', but only text can be learned; remove that part",
           field.key);
  }
  if (type != "text" && type != "input_text" && type != "output_text") {
    fail(
        "a part of its content is of the type '{:.40}', but only text can be learned; remove that "
        "part, or the record",
        type);
  }
  return fields.require_text("text");
}

void take_content(Fields& fields, const char* name, hub::Message& message) {
  if (!fields.require(name).is_array()) {
    message.content = fields.require_text(name);
    return;
  }
  for (const OrderedJson& part : fields.require(name)) {
    const std::string text = text_of_part(part);
    message.content += text;
    message.fields[hub::kContentField].push_back(hub::text_part(text));
  }
}

void add_message(const OrderedJson& object, Chat& chat) {
  constexpr std::array kUnsupported = {"refusal",     "mask",   "train_detail", "loss_scale",
                                       "loss_weight", "images", "image",        "audio"};
  if (!object.is_object()) fail("it must be an object with 'role' and 'content'");
  Fields fields(object);
  for (const char* name : kUnsupported) {
    if (const OrderedJson* value = fields.take(name); value != nullptr && !is_empty(*value))
      fail("'{}' is not supported; remove it, or write it into the 'content'", name);
  }
  const auto name_of = [&](const char* usual, const char* share_gpt) {
    return fields.find(usual) == nullptr && fields.lists(share_gpt) ? share_gpt : usual;
  };
  const std::string role = plain_name(fields.require_text(name_of("role", "from")));
  const char* content = name_of("content", "value");
  hub::Message message{.role = role_named(role)};

  // In ShareGPT's format, calls are a message of their own.
  const bool is_call = role == "function_call";
  OrderedJson calls =
      is_call ? read_bare_calls(fields.require(content), content) : take_tool_calls(fields);
  if (!is_call && (calls.empty() || fields.find(content) != nullptr))
    take_content(fields, content, message);
  if (!calls.empty()) {
    if (message.role != "assistant") fail("it calls tools, which only the assistant's may");
    message.fields[hub::kToolCallsField] = std::move(calls);
  }
  if (!take_is_learned(fields, message.role)) chat.context.insert(chat.messages.size());
  for (const Fields::Field& field : fields.rest()) message.fields[field.key] = *field.value;
  chat.messages.push_back(std::move(message));
}

void add_system_message(const std::string& content, std::string_view name, Chat& chat) {
  if (!chat.messages.empty() &&
      (chat.messages[0].role == "system" || chat.messages[0].role == "developer")) {
    if (chat.messages[0].content == content) return;
    fail("'{}' differs from the chat's own system message; keep one", name);
  }
  chat.messages.insert(chat.messages.begin(), {"system", content});
  std::set<std::size_t> moved;
  for (const std::size_t position : chat.context) moved.insert(position + 1);
  chat.context = std::move(moved);
}

void take_variables(Fields& record, Chat& chat) {
  const OrderedJson* given = record.take(kTemplateVariablesField);
  if (given == nullptr || is_empty(*given)) return;
  OrderedJson variables = unquoted(*given, kTemplateVariablesField);
  if (!variables.is_object()) {
    fail("'{}' must be an object, not a JSON {}", kTemplateVariablesField, variables.type_name());
  }
  // To apply_chat_template these are arguments, and not variables.
  for (const std::string name : {"messages", "add_generation_prompt", "continue_final_message",
                                 "chat_template", kToolsField}) {
    if (!variables.contains(name) || is_empty(variables.at(name))) continue;
    fail("'{}' in '{}' is not supported; {}", name, kTemplateVariablesField,
         name == kToolsField ? "make it a field of the record" : "remove it");
  }
  chat.variables = std::move(variables);
}

}  // namespace

std::optional<bool> as_switch(const OrderedJson& value) {
  const OrderedJson read = value.is_string()
                               ? OrderedJson::parse(plain_name(value.get<std::string>()), nullptr,
                                                    /*allow_exceptions=*/false)
                               : value;
  if (read.is_boolean()) return read.get<bool>();
  if (read.is_number() && (read == 0 || read == 1)) return read == 1;
  return std::nullopt;
}

void take_messages(Fields& record, std::string_view name, Chat& chat) {
  const OrderedJson& given = record.require(name);
  const OrderedJson parsed = given.is_string() ? unquoted(given, name) : OrderedJson();
  const OrderedJson& list = given.is_string() ? parsed : given;
  if (!list.is_array()) {
    fail("'{}' must be a list of messages, not a JSON {}", name, list.type_name());
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    try {
      add_message(list[i], chat);
    } catch (const Error& error) {
      fail("message {} of '{}': {}", i + 1, name, error.what());
    }
  }
}

void take_chat_options(Fields& record, Chat& chat) {
  for (const char* name : kSystemFields) {
    if (const OrderedJson* value = record.take(name); value != nullptr && !is_empty(*value))
      add_system_message(record.require_text(name), name, chat);
  }
  take_variables(record, chat);
  take_tools(record, chat);
}

}  // namespace gradatim::data

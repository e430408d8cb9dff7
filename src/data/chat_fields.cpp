#include "data/chat_fields.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"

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

void add_message(const OrderedJson& object, Chat& chat) {
  constexpr std::array kRoles = {"system", "user", "assistant", "tool"};
  constexpr std::array kUnsupported = {"tool_calls",   "function_call", "refusal",     "mask",
                                       "train_detail", "loss_scale",    "loss_weight", "images",
                                       "image",        "audio"};
  if (!object.is_object()) fail("it must be an object with 'role' and 'content'");
  Fields fields(object);
  for (const char* name : kUnsupported) {
    if (const OrderedJson* value = fields.take(name); value != nullptr && !is_empty(*value))
      fail("'{}' is not supported; remove it, or write it into the 'content'", name);
  }
  hub::Message message{.role = plain_name(fields.require_text("role"))};
  if (std::ranges::count(kRoles, message.role) == 0) {
    fail("its role is '{:.40}', and must be one of {}", message.role, fmt::join(kRoles, ", "));
  }
  message.content = fields.require_text("content");
  if (!take_is_learned(fields, message.role)) chat.context.insert(chat.messages.size());
  for (const Fields::Field& field : fields.rest()) message.fields[field.key] = *field.value;
  chat.messages.push_back(std::move(message));
}

void add_system_message(const std::string& content, std::string_view name, Chat& chat) {
  if (!chat.messages.empty() && chat.messages.front().role == "system") {
    if (chat.messages.front().content == content) return;
    fail("'{}' differs from the chat's own system message; keep one", name);
  }
  chat.messages.insert(chat.messages.begin(), {"system", content});
  std::set<std::size_t> moved;
  for (const std::size_t position : chat.context) moved.insert(position + 1);
  chat.context = std::move(moved);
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
  const OrderedJson& list = record.require(name);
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
  for (const char* name : {"system", "system_prompt", "system_message"}) {
    if (const OrderedJson* value = record.take(name); value != nullptr && !is_empty(*value))
      add_system_message(record.require_text(name), name, chat);
  }
  const OrderedJson* variables = record.take(kTemplateVariablesField);
  if (variables == nullptr || is_empty(*variables)) return;
  if (!variables->is_object()) {
    fail("'{}' must be an object, not a JSON {}", kTemplateVariablesField, variables->type_name());
  }
  // To apply_chat_template these are arguments, and not variables.
  for (const char* name : {"messages", "add_generation_prompt", "continue_final_message",
                           "chat_template", "tools", "documents"}) {
    if (variables->contains(name) && !is_empty(variables->at(name)))
      fail("'{}' in '{}' is not supported; remove it", name, kTemplateVariablesField);
  }
  chat.variables = *variables;
}

}  // namespace gradatim::data

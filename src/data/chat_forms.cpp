#include "data/chat_forms.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <exception>

#include "base/error.h"

namespace gradatim::data {
namespace {

using Messages = std::vector<hub::Message>;

struct CallForm {
  bool has_arguments_as_text, has_null_content;
};

// transformers' convention comes first.
constexpr std::array<CallForm, 4> kCallForms = {
    {{false, false}, {true, false}, {false, true}, {true, true}}};

void for_each_call(Messages& messages, const auto& visit) {
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (!hub::has_tool_calls(messages[i])) continue;
    std::size_t number = 0;
    for (hub::OrderedJson& call : messages[i].fields[hub::kToolCallsField])
      visit(hub::function_of(call), i + 1, ++number);
  }
}

Messages in_form(Messages messages, CallForm form) {
  for (hub::Message& message : messages) {
    if (form.has_null_content && hub::has_tool_calls(message) && message.content.empty())
      message.fields[hub::kContentField] = nullptr;
  }
  for_each_call(messages, [&](hub::OrderedJson& function, std::size_t, std::size_t) {
    if (form.has_arguments_as_text)
      function["arguments"] = hub::to_template_json(function["arguments"]);
  });
  return messages;
}

// Throws unless the template prints every call in this form. It is tried on calls that are easy to
// find in the text.
void check_form(Messages messages, CallForm form, const hub::ChatTemplate& chat_template) {
  const auto marker = [](std::size_t message, std::size_t call) {
    return fmt::format("probe_{}_{}_", message, call);
  };
  for_each_call(messages, [&](hub::OrderedJson& function, std::size_t message, std::size_t call) {
    function["arguments"] = {{marker(message, call), "value"}};
  });
  const std::string text =
      chat_template.render(in_form(messages, form), /*add_generation_prompt=*/false);
  std::size_t at = 0;
  for_each_call(messages, [&](hub::OrderedJson&, std::size_t message, std::size_t call) {
    at = text.find(marker(message, call), at);
    // A template that expects text prints an object as Python would, which is no JSON.
    if (at != std::string::npos && !std::string_view(text).substr(0, at).ends_with("{'")) return;
    fail("the chat template does not print tool call {} of message {}; {}", call, message,
         call > 1 ? "give each call a message of its own"
                  : "write the call into the 'content', or copy the model to a folder and put a "
                    "chat_template.jinja there that knows tools");
  });
}

Messages fit_calls(const Messages& messages, const hub::ChatTemplate& chat_template) {
  std::exception_ptr first_error;
  for (const CallForm form : kCallForms) {
    try {
      check_form(messages, form, chat_template);
      return in_form(messages, form);
    } catch (const Error&) {
      if (!first_error) first_error = std::current_exception();
    }
  }
  std::rethrow_exception(first_error);
}

// A template that takes the list for text prints its control characters escaped.
bool prints_parts(Messages messages, std::size_t index, std::size_t count,
                  const hub::ChatTemplate& chat_template) {
  const auto marker = [](std::size_t part) { return fmt::format("\1part {}\1", part); };
  hub::OrderedJson& parts = messages[index].fields[hub::kContentField];
  for (std::size_t i = 0; i < count; ++i) parts.push_back(hub::text_part(marker(i)));
  try {
    const std::string text = chat_template.render(messages, /*add_generation_prompt=*/false);
    std::size_t at = 0;
    for (std::size_t i = 0; i < count && at != std::string::npos; ++i)
      at = text.find(marker(i), at);
    return at != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Chat fit_to_template(Chat chat, const hub::ChatTemplate& chat_template) {
  Messages& messages = chat.messages;
  // Parts are set aside, so that each message's can be tried alone.
  std::vector<std::pair<std::size_t, hub::OrderedJson>> parts;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    hub::Message& message = messages[i];
    if (message.role == "developer" && !chat_template.quotes("developer")) message.role = "system";
    if (!hub::has_parts(message)) continue;
    parts.emplace_back(i, std::move(message.fields[hub::kContentField]));
    message.fields.erase(hub::kContentField);
  }
  if (std::ranges::any_of(messages, hub::has_tool_calls))
    messages = fit_calls(messages, chat_template);
  std::erase_if(parts, [&](const auto& entry) {
    return !prints_parts(messages, entry.first, entry.second.size(), chat_template);
  });
  for (auto& [index, list] : parts) messages[index].fields[hub::kContentField] = std::move(list);
  return chat;
}

}  // namespace gradatim::data

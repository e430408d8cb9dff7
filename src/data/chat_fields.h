// The parts of a record that make a chat.
#pragma once

#include <array>

#include "data/fields.h"
#include "data/record.h"

namespace gradatim::data {

inline constexpr std::string_view kTemplateVariablesField = "chat_template_kwargs";
inline constexpr std::array kSystemFields = {"system", "system_prompt", "system_message"};

// A flag or a weight, as JSON or as a table's cell spells it: true or 1, false or 0.
std::optional<bool> as_switch(const OrderedJson& value);

// Appends the list in the field `name`, which is in OpenAI's format or ShareGPT's. A message's
// other fields are kept for the template.
void take_messages(Fields& record, std::string_view name, Chat& chat);

// Takes what a record says of its chat as a whole: the system message, the tools and the
// template's variables.
void take_chat_options(Fields& record, Chat& chat);

}  // namespace gradatim::data

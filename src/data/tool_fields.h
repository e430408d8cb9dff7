// Tools and calls of them, from the ways that data sets store them to the one that templates take.
// A call's `arguments` are always an object.
#pragma once

#include "data/fields.h"
#include "data/record.h"

namespace gradatim::data {

// A message's `tool_calls`, or its `function_call`, as a list that may be empty.
OrderedJson take_tool_calls(Fields& message);

// The same from one {"name", "arguments"}, or a list of them. `name` is the field's, for messages.
OrderedJson read_bare_calls(const OrderedJson& value, std::string_view name);

// Gives the chat the record's `tools` or `functions`, unless its messages spell them out already.
void take_tools(Fields& record, Chat& chat);

}  // namespace gradatim::data

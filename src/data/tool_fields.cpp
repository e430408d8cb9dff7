#include "data/tool_fields.h"

#include "base/error.h"
#include "data/json_text.h"

namespace gradatim::data {
namespace {

// Only for objects whose fields are the format's own. In a tool's arguments, a null is a value.
OrderedJson without_nulls(const OrderedJson& object) {
  OrderedJson rest = OrderedJson::object();
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) rest[key] = value;
  }
  return rest;
}

// A list of objects. The list and each object may be in a string, and one object may stand alone.
OrderedJson list_of_objects(const OrderedJson& value, std::string_view name) {
  OrderedJson list = unquoted(value, name);
  if (is_empty(list) || list == "null") return OrderedJson::array();
  if (!list.is_array()) list = OrderedJson::array({std::move(list)});
  for (OrderedJson& element : list) {
    element = unquoted(element, name);
    if (!element.is_object())
      fail("'{}' holds a JSON {}, and must be a list of objects", name, element.type_name());
    element = without_nulls(element);
    if (!element.contains("function")) continue;
    OrderedJson& function = element["function"];
    function = unquoted(function, name);
    if (!function.is_object()) fail("a 'function' in '{}' must be an object", name);
    function = without_nulls(function);
  }
  return list;
}

// As OpenAI's format has both a tool and a call.
OrderedJson wrapped(OrderedJson list) {
  for (OrderedJson& element : list) {
    if (!element.contains("function"))
      element = {{"type", "function"}, {"function", std::move(element)}};
  }
  return list;
}

OrderedJson read_calls(const OrderedJson& value, std::string_view name) {
  OrderedJson calls = list_of_objects(value, name);
  for (OrderedJson& call : calls) {
    OrderedJson& function = hub::function_of(call);
    if (!function.contains("name") || !function["name"].is_string())
      fail("a call in '{}' has no 'name'", name);
    // Under another name they would be dropped.
    for (const char* other : {"args", "parameters", "input"}) {
      if (function.contains(other) && !function.contains("arguments"))
        fail("a call in '{}' has '{}'; rename that to 'arguments'", name, other);
    }
    OrderedJson& arguments = function["arguments"];
    arguments = is_empty(arguments) ? OrderedJson::object() : unquoted(arguments, "arguments");
    if (!arguments.is_object())
      fail("the 'arguments' of a call must be an object, or a string that holds one as JSON");
  }
  return calls;
}

}  // namespace

OrderedJson take_tool_calls(Fields& message) {
  const OrderedJson* listed = message.take(hub::kToolCallsField);
  const OrderedJson* single = message.take("function_call");
  OrderedJson calls =
      listed != nullptr ? read_calls(*listed, hub::kToolCallsField) : OrderedJson::array();
  if (single == nullptr || is_empty(*single)) return calls;
  if (!calls.empty()) fail("it has both 'tool_calls' and 'function_call'; keep one");
  return read_bare_calls(*single, "function_call");
}

OrderedJson read_bare_calls(const OrderedJson& value, std::string_view name) {
  return wrapped(read_calls(value, name));
}

void take_tools(Fields& record, Chat& chat) {
  bool has_tools = false;
  for (const std::string_view name : {kToolsField, "functions"}) {
    const OrderedJson* value = record.find(name);
    if (value == nullptr || (!is_empty(*value) && repeats_part_of(chat, *value))) continue;
    OrderedJson tools = list_of_objects(*record.take(name), name);
    if (tools.empty()) continue;
    if (std::exchange(has_tools, true)) fail("there are both 'tools' and 'functions'; keep one");
    // These two formats list bare functions. Elsewhere a tool is as its template wants it.
    const bool is_bare = name != kToolsField || record.find("conversations") != nullptr;
    chat.variables[kToolsField] = is_bare ? wrapped(std::move(tools)) : std::move(tools);
  }
}

}  // namespace gradatim::data

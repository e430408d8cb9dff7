// JSON as records hold it.
#pragma once

#include "data/fields.h"

namespace gradatim::data {

// Parses a record or a part of one, which starts on `line`. A syntax error on another line names
// that one. An integer too long for 64 bits becomes NaN, so that it is never printed rounded.
OrderedJson parse_ordered_json(std::string_view text, std::int64_t line);

// Data sets store lists and objects of no fixed shape as strings of JSON. This parses such a
// string, and copies any other value. `name` is the field's, for messages.
OrderedJson unquoted(const OrderedJson& value, std::string_view name);

}  // namespace gradatim::data

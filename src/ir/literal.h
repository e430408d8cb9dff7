// The spelling of names, numbers and strings in the text form, in both directions.
#pragma once

#include <optional>

#include "ir/attributes.h"

namespace gradatim::ir {

// Letters, digits and "_.+-": what names and numbers are made of.
bool is_word_character(char c);

// The shortest digits that read back as the same bits, and never as an integer: "1.0", "-0.0",
// "1e+30", "-inf", "nan". A NaN other than the usual quiet one shows its fraction: "nan.1f".
std::string spell_real(double value);
// A word that is an integer or a real, in range.
std::optional<Attribute> read_number(std::string_view word);

// In double quotes, with \" for a quote, \\ for a backslash and \xNN for a control character.
std::string quote(std::string_view text);
// Reads the string that opens `text`, and drops it from there. Throws if it is malformed.
std::string take_quoted(std::string_view& text);

}  // namespace gradatim::ir

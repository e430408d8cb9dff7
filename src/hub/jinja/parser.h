#pragma once

#include <string_view>

#include "hub/jinja/syntax.h"

namespace gradatim::hub::jinja {

// Reads the part of Jinja that chat templates use, with the options that transformers sets. Any
// other syntax is an Error that starts with the line, and names it. `source` is UTF-8.
Block parse(std::string_view source);

}  // namespace gradatim::hub::jinja

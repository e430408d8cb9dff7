#pragma once

#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {

// Python's repr(), which is how a template prints a list or a mapping: {'a': [1.0, None]}.
std::string repr(const Value& value);

}  // namespace gradatim::hub::jinja

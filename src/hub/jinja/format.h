// Python's two kinds of format string, with no widths or precisions.
#pragma once

#include <span>

#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {

// `format % arguments`, with %s, %r, %d and %%.
std::string percent_format(std::string_view format, std::span<const Value> arguments);

// `format.format(arguments, keywords)`, with {}, {0} and {name}.
std::string brace_format(std::string_view format, std::span<const Value> arguments,
                         const Variables& keywords);

}  // namespace gradatim::hub::jinja

#pragma once

#include <ctime>
#include <string>

#include "hub/jinja/syntax.h"

namespace gradatim::hub::jinja {

// Runs a template, for a bounded time. `now` is the time that strftime_now tells. As in Jinja, an
// unknown filter or function is an Error only if it is reached. An Error starts with the line.
std::string render(const Block& body, Variables variables, std::time_t now);

}  // namespace gradatim::hub::jinja

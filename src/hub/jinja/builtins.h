// What a template can call. An unknown name or argument is an Error that names it.
#pragma once

#include <ctime>

#include "hub/jinja/call.h"

namespace gradatim::hub::jinja {

bool is_function(std::string_view name);

// `now` is the time that strftime_now tells.
Value call_function(const Call& call, std::time_t now);
Value call_method(const Call& call);
Value call_filter(const Call& call);
bool call_test(const Call& call);

}  // namespace gradatim::hub::jinja

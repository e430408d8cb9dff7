#pragma once

#include "hub/jinja/builtins.h"

namespace gradatim::hub::jinja {

// transformers' `tojson` filter: Python's json.dumps, with the arguments ensure_ascii, indent,
// separators and sort_keys. Unlike Jinja's own, it escapes no HTML.
Value to_json(const Call& call);

}  // namespace gradatim::hub::jinja

#pragma once

#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  Value indent = nullptr;
  Value separators = nullptr;
  bool sort_keys = false;
};

// transformers' `tojson` filter, which is json.dumps. Unlike Jinja's own, it escapes no HTML.
std::string to_json(const Value& value, const JsonStyle& style = {});

}  // namespace gradatim::hub::jinja

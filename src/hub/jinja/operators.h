#pragma once

#include <string_view>

#include "hub/jinja/value.h"

namespace gradatim::hub::jinja {

// `left op right`, for every operator but `and` and `or`.
Value apply_operator(std::string_view op, const Value& left, const Value& right);

bool is_less(const Value& left, const Value& right);

// Its text as markup, with HTML escaped unless it is markup already.
Value escaped(const Value& value);

// `sequence[start:stop:step]`, where a bound that is left out is none.
Value take_slice(const Value& sequence, const Value& start, const Value& stop, const Value& step);

}  // namespace gradatim::hub::jinja

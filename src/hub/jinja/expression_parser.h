#pragma once

#include "hub/jinja/syntax.h"
#include "hub/jinja/token_stream.h"

namespace gradatim::hub::jinja {

Expression parse_expression(TokenStream& tokens);

// One, or a tuple with no brackets.
Expression parse_expressions(TokenStream& tokens);

// `name | name(a)`, applied to what a block prints.
Expression parse_block_filters(TokenStream& tokens);

// Stops at `if`, which in the head of a loop starts a filter.
Expression parse_unconditional(TokenStream& tokens);

}  // namespace gradatim::hub::jinja

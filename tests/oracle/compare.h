// Whether results are those of the interpreter, but for rounding.
//
// No fixed tolerance will do: one that allows for cancellation, or for a comparison that rounding
// tips over, would hide real faults elsewhere. So each element gets its own. Where it differs from
// the interpreter's, the interpreter runs again with rounding errors added, and the difference
// passes only if those errors move that same element about as far.
#pragma once

#include <optional>

#include "oracle/trial.h"

namespace gradatim::oracle {

// Describes the elements of `actual` that rounding does not explain, if there are any.
std::optional<std::string> find_mismatch(const Trial& trial, const Results& actual);

}  // namespace gradatim::oracle

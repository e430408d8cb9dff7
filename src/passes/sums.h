#pragma once

#include "ir/scan.h"

namespace gradatim::passes {

// For each carry, the term that every step adds to it, if the body has no other use for the carry:
// the gradient of a const is such a sum. Otherwise kNoValue.
std::vector<ir::Value> summed_terms(const ir::Scan& scan);

}  // namespace gradatim::passes

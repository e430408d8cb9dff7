#pragma once

#include <functional>

#include "ir/scan.h"

namespace gradatim::passes {

// For each carry, the term that every step adds to it, if the body has no other use for the carry:
// the gradient of a const is such a sum. Otherwise kNoValue.
std::vector<ir::Value> summed_terms(const ir::Scan& scan);

// Whether the op is linear in its partial operands. A partial value is a sum whose terms lie on
// different ranks or threads; a linear op can run on each term, and leave the sum for later.
bool is_linear(const ir::Graph& graph, const ir::Op& op,
               const std::function<bool(ir::Value)>& is_partial);

}  // namespace gradatim::passes

#pragma once

#include <functional>

#include "ir/scan.h"

namespace gradatim::passes {

// For each carry, the term that every step adds to it, if the body has no other use for the carry:
// the gradient of a const is such a sum. Otherwise kNoValue.
std::vector<ir::Value> summed_terms(const ir::Scan& scan);

// Some operands are partial: several parts each have one term of them. Whether the op on the sum of
// the terms is the sum of the op on each.
bool is_linear(const ir::Graph& graph, const ir::Op& op,
               const std::function<bool(ir::Value)>& is_partial);

}  // namespace gradatim::passes

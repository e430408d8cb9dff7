// Which products `join_products` joins.
#pragma once

#include "ir/graph.h"

namespace gradatim::cuda {

// Products with one spec that become one, by joining their operands along the axis of one letter.
// An operand without that letter is shared. If the result lacks it, they are the terms of a sum.
struct ProductJoin {
  std::vector<const ir::Op*> members;
  char letter = 0;
};

// No product is in two joins, and carrying them all out forms no cycle. The `hoisted` inputs are a
// scan's consts, which cost nothing to copy.
std::vector<ProductJoin> find_joinable_products(const ir::Graph& graph,
                                                std::span<const ir::Value> hoisted);

// The axis that has the letter in an operand (0 or 1) or in the result (2), or -1.
int axis_of_letter(const ir::Op& product, int term, char letter);

}  // namespace gradatim::cuda

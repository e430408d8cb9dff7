#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// A sum of matrix products that nothing else reads becomes a chain of composites named
// "contract_add", with operands (a, b, total). Each adds its product to the total where it lies, so
// the sum needs one buffer however many terms it has. The replaced products are left dead.
[[nodiscard]] ir::Graph accumulate_products(const ir::Graph& graph);

bool is_contract_add(const ir::Op& op);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Afterwards a product reads a bf16 or f16 operand as it is stored, and widens it a block at a
// time, so no f32 copy of a weight is ever whole. A `contract` becomes a composite named
// "widening_contract", and a "contract_add" keeps its name. It leaves dead ops.
[[nodiscard]] ir::Graph widen_in_products(const ir::Graph& graph);

}  // namespace gradatim::passes

#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Turns a sum of products that nothing else reads into a chain of "contract_add" composites. Each
// adds its product to the total in place, so the sum needs one buffer however many terms it has. It
// leaves dead ops.
//
//   graph(%x: f32[4,4], %y: f32[4,4]) {
//     %p = contract[spec="mk,kn->mn"] %x, %x; %q = contract[spec="mk,kn->mn"] %y, %y
//     %s = add %p, %q
//     return %s }
//
// becomes
//
//   graph(%x: f32[4,4], %y: f32[4,4]) {
//     %p = contract[spec="mk,kn->mn"] %x, %x
//     %s = composite[name="contract_add", spec="mk,kn->mn"](%a = %y, %b = %y, %total = %p) {
//       %q = contract[spec="mk,kn->mn"] %a, %b; %t = add %total, %q; yield %t }
//     return %s }
[[nodiscard]] ir::Graph accumulate_products(const ir::Graph& graph);

// Moves each "contract_add" up to the op that makes its last operand. Whatever lay between the
// terms of the sum then follows the whole sum, and can be fused with what reads it.
[[nodiscard]] ir::Graph add_products_early(const ir::Graph& graph);

// The composite that adds `product`, whose operands are in `graph`, to `total`. A total in a half
// type is rounded once, after the addition.
ir::Op contract_add(const ir::Graph& graph, ir::Op product, ir::Value total);

bool is_contract_add(const ir::Op& op);

}  // namespace gradatim::passes

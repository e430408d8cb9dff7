// Folds conversions from bf16 or f16 into the products that read them. Results are unchanged,
// and the conversions are left dead.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace gradatim::passes {

// A product reads each operand that was widened to f32 as it is stored, so that no f32 copy of it
// is needed.
//
//   graph(%x: f32[2,8], %w: bf16[4,8]) {
//     %a = convert[dtype=f32] %w; %y = contract[spec="mk,nk->mn"] %x, %a
//     return %y }
//
// becomes
//
//   graph(%x: f32[2,8], %w: bf16[4,8]) { %y = contract[spec="mk,nk->mn"] %x, %w; return %y }
[[nodiscard]] ir::Graph fold_widened_operands(const ir::Graph& graph);

// The same, but only where both operands then have one dtype, as matrix units need, and only if
// `gains` is empty or accepts the product.
using ProductFilter = std::function<bool(DType operands, double multiply_adds)>;
[[nodiscard]] ir::Graph fold_widened_pairs(const ir::Graph& graph, const ProductFilter& gains = {});

// The bf16 or f16 value that `value` is the f32 conversion of, or else `value` itself.
ir::Value before_widening(const ir::Graph& graph, ir::Value value);

}  // namespace gradatim::passes

// Mixed precision, as explicit conversions: to round `x` is to replace it by
// convert[f32](convert[bf16](x)). The interpreter thus defines the result, and `split` finds the
// bf16 values to save.
//
// Both passes leave alone the update phase, all that is not f32, and products that sum nothing,
// such as positions times frequencies. No choice depends on what reads a value, so a forward op and
// its repeat in a gradient's body give the same bits. Both leave dead ops.
#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Rounds the results of forward products, and the queries, keys and values of attention. Gradients
// stay f32. It runs before composites are expanded, so the logits within a loss stay f32 too.
[[nodiscard]] ir::Graph round_activations(const ir::Graph& graph);

// Afterwards both operands of a product are converted straight from bf16, with no view between.
[[nodiscard]] ir::Graph round_operands(const ir::Graph& graph);

}  // namespace gradatim::passes

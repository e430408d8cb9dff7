#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// A product of one vector with each row of a large matrix uses every element once, so packing or
// widening the matrix would cost more than the product. It becomes a multiplication and a sum,
// which fuse with the matrix's conversion into one pass over its memory.
[[nodiscard]] ir::Graph reduce_vector_products(const ir::Graph& graph);

}  // namespace gradatim::passes

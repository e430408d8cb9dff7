#pragma once

#include "ir/graph.h"

namespace gradatim::passes {

// Takes out of a scan's steps the products that no step waits for. The scan then runs in chunks
// that fit the cache. Products and indexing that need no carry run before each chunk, and those
// that no carry needs run after it, each as one larger op. A weight's gradient is thus one product
// for each chunk. It leaves dead ops.
[[nodiscard]] ir::Graph move_products(const ir::Graph& graph, std::int64_t chunk_bytes);

}  // namespace gradatim::passes

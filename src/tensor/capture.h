// From recorded tensors to a graph.
#pragma once

#include <gradatim/tensor.h>

#include "ir/graph.h"

namespace gradatim {

// The graph that computes `outputs` from `inputs`, in the order in which its ops were recorded.
// Whatever else they need that already has data, or was recorded before the node numbered
// `first_node`, is appended to `inputs`.
ir::Graph capture(std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                  std::uint64_t first_node = 0);

// Records `graph`, which holds no store, on `inputs`: the inverse of capture.
std::vector<Tensor> replay(const ir::Graph& graph, const std::vector<Tensor>& inputs);

}  // namespace gradatim

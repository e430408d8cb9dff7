// From a graph to recorded tensors.
#pragma once

#include <gradatim/tensor.h>

#include <functional>

#include "ir/graph.h"

namespace gradatim {

// Records `graph`, which holds no store, on `inputs`: the inverse of capture. An op with no origin
// of its own takes the current one.
std::vector<Tensor> replay(const ir::Graph& graph, const std::vector<Tensor>& inputs);

namespace detail {

// Returns the tensors that stand for the results of `op`.
using Translate =
    std::function<std::vector<Tensor>(const ir::Op& op, std::vector<Tensor> operands)>;

// The translation that changes nothing.
std::vector<Tensor> record_again(const ir::Op& op, std::vector<Tensor> operands);

// `replay`, with each op recorded by `translate`.
std::vector<Tensor> replay_with(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                                const Translate& translate);

// A placeholder for each input of `graph`.
std::vector<Tensor> placeholders(const ir::Graph& graph);

}  // namespace detail
}  // namespace gradatim

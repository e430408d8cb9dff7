// From a graph to recorded tensors: the inverse of `capture`.
#pragma once

#include <functional>
#include <map>

#include "base/fork.h"
#include "tensor/pure_body.h"

namespace gradatim::detail {

class GraphImporter {
 public:
  // Returns the tensors that stand for the results of `op`.
  using Translate =
      std::function<std::vector<Tensor>(const ir::Op& op, std::vector<Tensor> operands)>;

  // Records each op of `graph` by `translate`. An op with no origin takes the current one.
  static std::vector<Tensor> import(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                                    const Translate& translate);
  // The translation that changes nothing. It is for passes: `grad` cannot enter the op's body.
  static std::vector<Tensor> copy(const ir::Op& op, std::vector<Tensor> operands);

  // Records `graph` within the current scope, with all that `grad` needs: NoGrad, and the tensors
  // behind each body. Stores, checks and prints go to `effect`.
  std::vector<Tensor> import_differentiable(const ir::Graph& graph,
                                            const std::vector<Tensor>& inputs,
                                            const Translate& effect = {});

 private:
  std::vector<Tensor> import_region(const ir::Op& op, std::vector<Tensor> operands);
  std::shared_ptr<const PureBody> body_for(const ir::Op& op);

  // So that equal bodies are differentiated once.
  std::map<Hash, std::shared_ptr<const PureBody>> bodies_;
  Mutex mutex_;
};

// A placeholder for each input of `graph`.
std::vector<Tensor> placeholders(const ir::Graph& graph);

}  // namespace gradatim::detail

namespace gradatim {

// Records `graph`, which holds no store, on `inputs`.
inline std::vector<Tensor> import_graph(const ir::Graph& graph, const std::vector<Tensor>& inputs) {
  return detail::GraphImporter::import(graph, inputs, detail::GraphImporter::copy);
}

}  // namespace gradatim

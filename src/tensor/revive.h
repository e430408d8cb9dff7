// From a stored graph to tensors that are as good as those it was recorded from.
#pragma once

#include <functional>
#include <map>

#include "tensor/pure_body.h"

namespace gradatim::detail {

// Unlike `replay`, it restores what gradients need: NoGrad, and the tensors behind each body.
class Reviver {
 public:
  using Effect = std::function<void(const ir::Op& op, const std::vector<Tensor>& operands)>;

  // Records `graph` on `inputs`, within the current scope. `effect` gets each store, check and
  // print.
  std::vector<Tensor> record(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                             const Effect& effect = {});

 private:
  std::vector<Tensor> record_region(const ir::Op& op, std::vector<Tensor> operands);
  std::shared_ptr<const PureBody> body_for(const ir::Op& op);

  // So that equal bodies are differentiated once.
  std::map<Hash, std::shared_ptr<const PureBody>> bodies_;
  std::mutex mutex_;
};

}  // namespace gradatim::detail

// The body of a `call`: recorded once, and shared by every call of it.
#pragma once

#include <map>

#include "tensor/node.h"

namespace gradatim::detail {

struct PureBody {
  // Captures the ops from `inputs` to `outputs`. Data that they use is appended to the inputs.
  PureBody(std::vector<Tensor> given, std::vector<Tensor> results, const ir::Origin& call);

  // The recorded tensors are kept for the gradient, since they know what the graph does not: which
  // ops were recorded under NoGrad.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // Of the call that was recorded. The graph's origins are relative to it.
  ir::Origin origin;
  ir::BodyPtr graph;
  // Such a rule is C++ that belongs to one call, so the body cannot be shared.
  bool has_custom_rule = false;
  // Covers which ops pass a gradient on, those of nested calls too.
  Hash gradient_flow;

  struct Gradient {
    // From the inputs and the cotangents, to the gradients of the inputs that are `reached`.
    std::shared_ptr<const PureBody> body;
    std::vector<bool> reached;
  };
  // By the inputs that are wanted, and then the outputs that have a cotangent.
  mutable std::map<std::vector<bool>, Gradient> gradients;
  mutable std::mutex gradients_mutex;
};

std::vector<Tensor> record_call(std::shared_ptr<const PureBody> body, std::vector<Tensor> operands);

}  // namespace gradatim::detail

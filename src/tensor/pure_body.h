// The body of a `call`, a `checkpoint` or a `scan`. That of a call is recorded once, and shared.
#pragma once

#include <map>

#include "base/fork.h"
#include "tensor/node.h"

namespace gradatim::detail {

struct PureBody {
  // Captures the ops from `inputs` to `outputs`. Data that they use is appended to the inputs, and
  // must have been made from `first_node` on.
  PureBody(std::vector<Tensor> given, std::vector<Tensor> results, const ir::Origin& call,
           Id first_node = 0);

  // The recorded tensors are kept for the gradient, which is taken on tensors and not on graphs.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // For a gradient's body, the outputs of the bodies that it was derived from.
  std::vector<Tensor> repeats;
  // Of the call that was recorded. The graph's origins are relative to it.
  ir::Origin origin;
  ir::BodyPtr graph;
  // For each output, the first of the inputs and then outputs that is the same tensor.
  std::vector<std::size_t> first_alias;
  // Covers which ops pass a gradient on, those of nested calls too.
  Hash gradient_flow;

  struct Gradient {
    // From the inputs and the cotangents, to the gradients of those inputs, outputs and repeats
    // that are `reached`.
    std::shared_ptr<const PureBody> body;
    std::vector<bool> reached;
  };
  // Keyed by which gradients are wanted, followed by which outputs have a cotangent.
  mutable std::map<std::vector<bool>, Gradient> gradients;
  mutable Mutex gradients_mutex;
};

// As with any function, an argument that is returned comes back as the same tensor. `kind` is call
// or checkpoint.
std::vector<Tensor> record_call(std::shared_ptr<const PureBody> body, std::vector<Tensor> operands,
                                std::vector<Id> repeats = {}, ir::OpKind kind = ir::OpKind::call);

// Appends the constant data that the body made. Each call gets new leaves, so that an enclosing
// body does not take them for outside tensors.
void append_data(const PureBody& body, std::vector<Tensor>& operands);

}  // namespace gradatim::detail

// The gradients of nodes that stand for many ops. Each function takes a cotangent for every result,
// and returns a tensor for every input, which is undefined where there is no gradient.
#pragma once

#include "tensor/node.h"

namespace gradatim::detail {

// One composite, "<name>_grad", whose body is derived from the forward one. It has the forward
// attributes and `wanted`; its operands are the forward operands and then the cotangents; its
// results are the wanted gradients, in order.
std::vector<Tensor> composite_vjp(const Node& node, const std::vector<Tensor>& cotangents,
                                  const std::vector<bool>& wanted);

// Calls the user's rule, and checks what it returns.
std::vector<Tensor> custom_rule_vjp(Node& node, const std::vector<Tensor>& cotangents,
                                    const std::vector<bool>& wanted);

}  // namespace gradatim::detail

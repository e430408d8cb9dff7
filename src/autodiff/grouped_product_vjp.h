#pragma once

#include "tensor/node.h"

namespace gradatim::detail {

// The gradients of a grouped product, which are grouped products. So those of any order are too.
std::vector<Tensor> grouped_product_vjp(const Node& node, const Tensor& cotangent,
                                        const std::vector<bool>& wanted);

}  // namespace gradatim::detail

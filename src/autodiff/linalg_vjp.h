// The gradients of the composites in tensor/factorizations.h, in closed form. They are written in
// the same composites, and so have gradients of their own.
#pragma once

#include <optional>

#include "tensor/node.h"

namespace gradatim::linalg {

// A tensor for each operand, which is undefined where there is no gradient. Nothing if the node is
// another composite.
std::optional<std::vector<Tensor>> closed_form_vjp(const detail::Node& node,
                                                   const std::vector<Tensor>& cotangents);

}  // namespace gradatim::linalg

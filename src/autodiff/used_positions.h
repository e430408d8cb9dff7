#pragma once

#include "tensor/node.h"

namespace gradatim::detail {

// For each position along the first axis of a cotangent, whether a gradient arrives there. None
// does in the zeros that pad the gradient of a slice, such as that of a scan's last y.
std::vector<bool> used_positions(const Tensor& cotangent);

// Whether the node is `where(mask, x, 0)`.
bool is_masking(const Node& node);

}  // namespace gradatim::detail

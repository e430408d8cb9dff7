// Composites: ops that carry their meaning as a body of plain ops.
#pragma once

#include <functional>

#include "tensor/node.h"

namespace gradatim::detail {

// Records the results of a body. It may use only its inputs, and settings that are also among the
// composite's attributes.
using BodyFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

// Records a composite. `body` runs only the first time that the process meets these attributes and
// operand types. A body derived from another one names that as its `parent`.
std::vector<Tensor> record_composite(std::vector<Tensor> operands, ir::Attributes attributes,
                                     const BodyFunction& body, const ir::Body* parent = nullptr);

}  // namespace gradatim::detail

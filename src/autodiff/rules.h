// The reverse-mode rule of each plain op.
#pragma once

#include "tensor/node.h"

namespace gradatim::detail {

struct VjpArgs {
  const std::vector<Tensor>& inputs;
  const ir::Attributes& attributes;
  const Tensor& output;
  const Tensor& cotangent;
  // The input whose gradient is wanted. It is floating-point, as is the output.
  int wanted;
};

// Rules record ordinary ops, so their results can be differentiated in turn.
using Rule = Tensor (*)(const VjpArgs& args);

// Null for an op that passes no gradient on, and for one that may have several results.
Rule rule_for(ir::OpKind kind);

}  // namespace gradatim::detail

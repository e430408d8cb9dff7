#pragma once

#include <gradatim/nn.h>

namespace gradatim::nn {

// The result `y` of a linear layer for `x`, with the term of its adapter if it has one.
Tensor adapted(const Tensor& y, const Tensor& x, const std::optional<LoraAdapter>& adapter,
               bool training);

}  // namespace gradatim::nn

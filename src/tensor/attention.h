// Bodies for the operands of ir/attention.h.
#pragma once

#include <gradatim/tensor.h>

#include "ir/attention.h"

namespace gradatim::detail {

// That of "attention" itself.
std::vector<Tensor> attend(const ir::Attention& settings, const std::vector<Tensor>& operands);

// Each query's `shift` and `norm`.
std::vector<Tensor> attention_statistics(const ir::Attention& settings,
                                         const std::vector<Tensor>& operands);

}  // namespace gradatim::detail

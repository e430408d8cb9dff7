// The commands of the composites that a device has kernels for.
#pragma once

#include "lowering/builder.h"

namespace gradatim::lowering {

// For "attention" and "attention_grad", and for the pairs that a device makes of them to pass on
// the softmax's statistics. Returns where the results will lie. Each has its axes in memory in the
// order of the operand that it resembles, so undoing the transposition that made the heads needs no
// copy.
std::vector<View> lower_attention(CommandBuilder& out, const ir::Attributes& attributes,
                                  std::span<const View> operands, std::optional<int> rank);

// For the composites of ir/grouped_product.h. The result is dense.
void lower_grouped_product(CommandBuilder& out, const std::string& name,
                           std::span<const View> operands, const View& result);

// For convolution, pooling and their gradients.
void lower_convolution(CommandBuilder& out, const ir::Attributes& attributes,
                       std::span<const View> operands, std::span<const View> results);

// For "resample" and its gradient.
void lower_resampling(CommandBuilder& out, const ir::Attributes& attributes,
                      std::span<const View> operands, const View& result);

}  // namespace gradatim::lowering

// The bodies of the composites that attention becomes on a GPU.
//
// Each takes the operands of ir/attention.h, with queries, keys and values of any one
// floating-point dtype. If that is bf16 or f16, both operands of every product have that dtype, and
// sums are in f32. A gradient's last operand is the output's cotangent, in that dtype too.
#pragma once

#include <gradatim/tensor.h>

#include "ir/attention.h"

namespace gradatim::cuda {

// Gives the output, in f32 or f64. It holds the scores of `rows` queries at a time.
std::vector<Tensor> chunked_attention(const ir::Attention& settings, std::int64_t rows,
                                      const std::vector<Tensor>& operands);

// Gives the `wanted` gradients likewise. It computes each chunk's softmax again.
std::vector<Tensor> chunked_attention_gradient(const ir::Attention& settings, std::int64_t rows,
                                               const ir::Integers& wanted,
                                               const std::vector<Tensor>& operands);

// What cuDNN computes: (q, k, v) -> (output, log_sum_exp: f32[B,H,Tq,1]).
std::vector<Tensor> attention_forward(const ir::Attention& settings,
                                      const std::vector<Tensor>& operands);

// (q, k, v, output, log_sum_exp, cotangent) -> the gradients of the first three, in their dtype.
std::vector<Tensor> attention_backward(const ir::Attention& settings,
                                       const std::vector<Tensor>& operands);

}  // namespace gradatim::cuda

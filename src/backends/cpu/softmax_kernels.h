// The kernels that run between attention's products. Their tensors are AttentionCall's, their rows
// are queries, and their columns keys.
#pragma once

#include <optional>

#include "lowering/kernel.h"

namespace gradatim::cpu {

struct SoftmaxVariant {
  DType dtype;
  // Whether it is boolean or added, and the dtype in which it is read.
  std::optional<DType> mask;
  DType mask_in_memory;
  bool causal;
  bool window;
  bool packed;
  bool dropout;
  bool backward;
  // Whether a gradient is given the statistics.
  bool has_statistics;
};

// Turns scores into powers in place, and gives the statistics. Forward, it goes on from those of
// earlier keys.
lowering::Kernel exponentiate_kernel(const SoftmaxVariant& variant);

// Turns those powers into weights, or else the scores if the statistics were given. Also turns the
// weights' gradient into that of the scores.
lowering::Kernel differentiate_kernel(const SoftmaxVariant& variant);

// Multiplies its first tensor, in place, by its second.
lowering::Kernel rescale_kernel(DType dtype);

}  // namespace gradatim::cpu

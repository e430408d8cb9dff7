// What the stand-in for libgradatim_cudnn.so computes. These run as queued work.
#pragma once

#include <array>

#include "backends/cuda/cudnn/wrapper.h"

namespace gradatim::simulated_gpu {

using Addresses = std::array<std::uint64_t, cuda::cudnn::kMaxTensors>;

void run_attention(const cuda::cudnn::Description& description, const Addresses& addresses);
void run_convolution(const cuda::cudnn::Description& description, const Addresses& addresses);

}  // namespace gradatim::simulated_gpu

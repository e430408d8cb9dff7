// What a run takes of a GPU beside its step, and whether the card has room for both.
#pragma once

#include <gradatim/compile.h>

namespace gradatim::trainer {

class TrainingStep;

// The allowances are estimates that have not been measured. They are fixed, so that equal settings
// get the same plan.

// The CUDA context, and the code of cuBLASLt, cuDNN and our kernels.
inline constexpr std::int64_t kGpuContextAllowance = 768_MiB;
// What the first steps add: CUDA graphs, library kernels that load on first use, and the
// allocator's rounding.
inline constexpr std::int64_t kGpuRunAllowance = 256_MiB;
// With several ranks: NCCL's code, and its buffers for each peer.
inline constexpr std::int64_t kNcclAllowance = 1536_MiB;

// Fails, with the remedy, if too little of the card is free for the step. Call it
// after compiling and before the first run.
void check_free_gpu_memory(Device device, TrainingStep& step);

}  // namespace gradatim::trainer

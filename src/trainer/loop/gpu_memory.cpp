#include "trainer/loop/gpu_memory.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/shape.h"

namespace gradatim::trainer {

void check_free_gpu_memory(Device device, std::int64_t peak_bytes) {
  const DeviceInfo card = device_info(device);
  // The context exists by now, so it is no longer part of the free memory.
  const std::int64_t needed = peak_bytes + kGpuRunAllowance;
  if (needed <= card.free_bytes) return;

  std::string message = fmt::format(
      "{} ({}) has {} MiB free of {} MiB, and training needs {} MiB. ", to_string(device),
      card.name, card.free_bytes / 1_MiB, card.total_bytes / 1_MiB, ceil_div(needed, 1_MiB));
  message += needed + kGpuContextAllowance > card.total_bytes
                 ? "Choose a larger card with device=cuda:N"
                 : "Stop the processes that `nvidia-smi` lists, or choose another card with "
                   "device=cuda:N";
  if (card.free_bytes > kGpuRunAllowance) {
    message += fmt::format(". To plan for what is free, set train.memory_budget={}MiB",
                           (card.free_bytes + kGpuContextAllowance) / 1_MiB);
  }
  throw OutOfMemory(message);
}

}  // namespace gradatim::trainer

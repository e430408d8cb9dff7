#include "trainer/loop/gpu_memory.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/shape.h"
#include "trainer/loop/training_step.h"

namespace gradatim::trainer {

void check_free_gpu_memory(Device device, TrainingStep& step) {
  const DeviceInfo card = device_info(device);
  // The context exists by now, and a budget counts it.
  const std::int64_t room = card.free_bytes + kGpuContextAllowance;
  if (step.process_bytes() <= room) return;

  std::string message = fmt::format(
      "{} ({}) has {} MiB free of {} MiB, and {} needs {} MiB, of which its context has {} "
      "already. ",
      to_string(device), card.name, card.free_bytes / 1_MiB, card.total_bytes / 1_MiB,
      step.activity(), ceil_div(step.process_bytes(), 1_MiB), kGpuContextAllowance / 1_MiB);
  message += step.process_bytes() > card.total_bytes
                 ? "Choose a larger card with device=cuda:N"
                 : "Stop the processes that `nvidia-smi` lists, or choose another card with "
                   "device=cuda:N";
  const bool can_fit = step.tradeoffs().back().peak_bytes + step.overhead_bytes() <= room;
  message += can_fit ? fmt::format(". To plan for what is free, set train.memory_budget={}MiB",
                                   room / 1_MiB)
                     : ". A lower train.batch or data.length needs less";
  throw OutOfMemory(message);
}

}  // namespace gradatim::trainer

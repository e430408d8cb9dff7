// What the simulated GPU has done in this process, summed over its cards.
#pragma once

#include <cstdint>

namespace gradatim::simulated_gpu {

struct Counters {
  // As requested, without a pool's rounding or what it keeps in reserve.
  std::uint64_t device_bytes = 0;
  std::uint64_t peak_device_bytes = 0;
  // Calls of cuLaunchKernel outside a capture.
  std::uint64_t kernel_launches = 0;
  std::uint64_t graph_launches = 0;
  std::uint64_t captures = 0;
  // Counted when a copy runs, so a graph's copies count at each launch.
  std::uint64_t bytes_uploaded = 0;
  std::uint64_t bytes_downloaded = 0;
  // Calls that made the host wait, including downloads into pageable memory.
  std::uint64_t synchronizations = 0;
};

}  // namespace gradatim::simulated_gpu

// Exported by the simulated driver. The real one lacks them, so dlsym tells the two apart.
extern "C" {

void gradatim_simulated_counters(gradatim::simulated_gpu::Counters* counters);

// Lowers the peak to the bytes that are allocated now.
void gradatim_simulated_reset_peak();
}

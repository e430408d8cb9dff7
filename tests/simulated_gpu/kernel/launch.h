#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "device/address_space.h"
#include "kernel/abi.h"

namespace gradatim::simulated_gpu {

struct Launch {
  std::shared_ptr<const KernelDescriptor> kernel;
  std::vector<std::uint64_t> arguments;
  std::uint32_t grid_x;
  std::uint32_t grid_y;
  std::uint32_t block_size;
  int card;
};

// Runs every thread, and throws a Fault for an invalid access, a misused barrier or a race. Only
// one launch may run at a time, and none after a fault.
void run_launch(const Launch& launch, const AddressSpace& memory);

}  // namespace gradatim::simulated_gpu

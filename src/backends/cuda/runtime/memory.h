#pragma once

#include <cuda.h>

#include "base/device_memory.h"

namespace gradatim::cuda {

// A GPU's memory, in the order of its context's stream. Starts the GPU on first use.
DeviceMemory& memory_of(Device device);

inline CUdeviceptr to_number(const void* address) { return reinterpret_cast<CUdeviceptr>(address); }

inline std::byte* to_pointer(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace gradatim::cuda

// The only file that knows which back ends there are.
#include "backends/backend.h"
#include "backends/cpu/backend.h"
#include "base/error.h"

namespace gradatim {

std::unique_ptr<backends::Backend> backends::backend_for(
    Device device, int threads, distributed::CommunicatorPtr communicator) {
  if (device.kind() != Device::Kind::cpu) fail("there is no back end for {}", to_string(device));
  return cpu::make_backend(threads, std::move(communicator));
}

DeviceMemory* backends::memory_of(Device device) {
  if (device.kind() != Device::Kind::cpu) fail("there is no back end for {}", to_string(device));
  return nullptr;
}

int count_gpus() { return 0; }

DeviceInfo device_info(Device device) { fail("there is no back end for {}", to_string(device)); }

}  // namespace gradatim

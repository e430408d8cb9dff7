// The only file that knows which back ends there are.
#include "backends/backend.h"
#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/runtime/context.h"
#include "backends/cuda/runtime/cublas.h"
#include "backends/cuda/runtime/cudnn.h"
#include "backends/cuda/runtime/memory.h"
#include "base/error.h"

namespace gradatim {

std::unique_ptr<backends::Backend> backends::backend_for(Device device, int threads,
                                                         distributed::CommunicatorPtr communicator,
                                                         Tf32 tf32) {
  if (device.kind() == Device::Kind::cpu)
    return cpu::make_backend(threads, std::move(communicator));
  return cuda::make_backend(device, threads, std::move(communicator), tf32);
}

DeviceMemory* backends::memory_of(Device device) {
  return device.kind() == Device::Kind::cpu ? nullptr : &cuda::memory_of(device);
}

void backends::require_gpu(Device gpu) {
  const cuda::Context::Current current(cuda::Context::of(gpu));
  cuda::require_cublas();
  cuda::require_cudnn();
}

void backends::run_on_stream(Device gpu, void* stream, const std::function<void()>& work) {
  const cuda::Context::OnStream on_stream(cuda::Context::of(gpu), static_cast<CUstream>(stream));
  work();
}

int count_gpus() {
  try {
    int count = 0;
    cuda::succeed(cuda::driver().cuDeviceGetCount(&count), "being counted");
    return count;
  } catch (const Error&) {
    return 0;
  }
}

DeviceInfo device_info(Device device) {
  if (device.kind() == Device::Kind::cpu) fail("device_info describes a GPU; pass Device::cuda()");
  return cuda::Context::of(device).info();
}

}  // namespace gradatim

#include "backends/cuda/runtime/context.h"

#include <array>

#include "backends/cuda/runtime/per_device.h"
#include "base/error.h"
#include "base/units.h"

namespace gradatim::cuda {
namespace {

// The first with bf16 products.
constexpr int kLeastCapability = 80;

CUdevice find_card(Device device) {
  if (device.is_for_planning()) {
    fail_unavailable(
        "a step for Device::cuda_for_planning() can be prepared, but not run; use Device::cuda()");
  }
  int count = 0;
  succeed(driver().cuDeviceGetCount(&count), "being counted");
  if (device.index() >= count) {
    fail_unavailable(
        fmt::format("there is no {}: the driver sees {}, numbered from 0. Choose another, or check "
                    "CUDA_VISIBLE_DEVICES",
                    to_string(device), counted(count, "GPU")));
  }
  CUdevice card = 0;
  succeed(driver().cuDeviceGet(&card, device.index()), "starting");
  return card;
}

}  // namespace

Context& Context::of(Device device) {
  return per_device<Context>(device, [&] { return new Context(device); });
}

Context::Context(Device device) : device_(device) {
  const CUdevice card = find_card(device);
  const Driver& cuda = driver();
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    succeed(cuda.cuDeviceGetAttribute(&value, which, card), "starting");
    return value;
  };
  std::array<char, 256> name{};
  succeed(cuda.cuDeviceGetName(name.data(), name.size(), card), "starting");
  name_ = name.data();
  capability_ = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (capability_ < kLeastCapability) {
    fail_unavailable(fmt::format(
        "{} ({}) is too old: it has compute capability {}.{}, and 8.0 is needed. Use an A100, an "
        "RTX 30 or a later card, or the CPU",
        to_string(device), name_, capability_ / 10, capability_ % 10));
  }
  if (attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) {
    fail_unavailable(
        fmt::format("{} ({}) has no memory pools. On a virtual GPU, enable unified memory; or use "
                    "the CPU",
                    to_string(device), name_));
  }
  succeed(cuda.cuDevicePrimaryCtxRetain(&context_, card), "starting");
  const Current current(*this);
  succeed(cuda.cuStreamCreate(&own_stream_, CU_STREAM_NON_BLOCKING), "starting");
  succeed(cuda.cuEventCreate(&between_streams_, CU_EVENT_DISABLE_TIMING), "starting");
  stream_ = own_stream_;
}

CUresult Context::order(CUstream first, CUstream second) const {
  const CUresult recorded = driver().cuEventRecord(between_streams_, first);
  return recorded == CUDA_SUCCESS ? driver().cuStreamWaitEvent(second, between_streams_, 0)
                                  : recorded;
}

DeviceInfo Context::info() const {
  const Current current(*this);
  std::size_t free = 0;
  std::size_t total = 0;
  succeed(driver().cuMemGetInfo(&free, &total), "measuring its memory");
  return {name_, static_cast<std::int64_t>(total), static_cast<std::int64_t>(free)};
}

// If this fails, so does the next call, which reports it. Destructors rely on it not throwing.
Context::Current::Current(const Context& context) { driver().cuCtxPushCurrent(context.context_); }

Context::Current::~Current() {
  CUcontext popped = nullptr;
  driver().cuCtxPopCurrent(&popped);
}

void Context::Queue::order(CUstream first, CUstream second) const {
  succeed(context_.order(first, second), "ordering streams");
}

Context::OnStream::OnStream(Context& context, CUstream stream)
    : context_(context), outer_(context) {
  outer_.order(outer_.stream(), stream);
  context.stream_ = stream;
}

// If this fails, the context has broken, and the next call says so.
Context::OnStream::~OnStream() {
  context_.order(context_.stream_, outer_.stream());
  context_.stream_ = outer_.stream();
}

}  // namespace gradatim::cuda

// Starting the driver, asking about its cards, and each thread's stack of contexts.
#include <algorithm>
#include <array>

#include "device/settings.h"
#include "driver/call.h"
#include "driver/cubin.h"
#include "driver/scheduling.h"

using namespace gradatim::simulated_gpu;

namespace {

// An H100's.
constexpr int kMultiprocessors = 132;

// It has no destructor, because those of static objects run after a thread's, and may call us.
thread_local struct {
  std::array<Context*, 64> entries;
  std::size_t depth;
} context_stack;

Context& context_of(CUdevice device) {
  require(device >= 0 && device < std::ssize(state().contexts), CUDA_ERROR_INVALID_DEVICE,
          "there is no card {}", device);
  return state().contexts[device];
}

CUcontext handle_of(Context* context) { return reinterpret_cast<CUcontext>(context); }

void push_context(CUcontext handle) {
  const auto found = std::ranges::find_if(
      state().contexts, [&](Context& context) { return handle_of(&context) == handle; });
  require(found != state().contexts.end(), CUDA_ERROR_INVALID_CONTEXT, "that is no context");
  require(context_stack.depth < context_stack.entries.size(), CUDA_ERROR_NOT_SUPPORTED,
          "{} contexts were pushed and never popped", context_stack.depth);
  context_stack.entries[context_stack.depth++] = &*found;
}

Context* top_context() {
  return context_stack.depth == 0 ? nullptr : context_stack.entries[context_stack.depth - 1];
}

int device_attribute(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return settings().capability_major;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return settings().capability_minor;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return kMultiprocessors;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return 1;
    default:
      refuse(CUDA_ERROR_NOT_SUPPORTED, "attribute {} is not simulated",
             static_cast<int>(attribute));
  }
}

}  // namespace

Context& gradatim::simulated_gpu::current_context() {
  require(top_context() != nullptr, CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
  if (state().sticky_error != CUDA_SUCCESS) throw Refusal{state().sticky_error};
  return *top_context();
}

CUresult cuInit(unsigned flags) {
  return catch_refusal(__func__, [&] {
    const std::scoped_lock lock(state().mutex);
    require_flags_among(flags, 0);
    if (settings().cards == 0) throw Refusal{CUDA_ERROR_NO_DEVICE};
    for (auto card = std::ssize(state().contexts); card < settings().cards; ++card) {
      state().contexts.emplace_back(card);
    }
  });
}

CUresult cuDriverGetVersion(int* version) {
  return catch_refusal(__func__, [&] { pointee(version) = settings().driver_version; });
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { pointee(count) = settings().cards; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] { pointee(device) = context_of(ordinal).card; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call(__func__, [&] {
    context_of(device);
    require(length > 0, CUDA_ERROR_INVALID_VALUE, "the name's buffer is empty");
    *fmt::format_to_n(&pointee(name), length - 1, "Simulated GPU {:08x}", compiler_identity() >> 32)
         .out = '\0';
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] {
    context_of(device);
    pointee(value) = device_attribute(attribute);
  });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice device) {
  return call(__func__, [&] {
    context_of(device);
    pointee(bytes) = settings().memory;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] { pointee(context) = handle_of(&context_of(device)); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&] { push_context(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    require(top_context() != nullptr, CUDA_ERROR_INVALID_CONTEXT, "this thread has no context");
    if (context != nullptr) *context = handle_of(top_context());
    --context_stack.depth;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return call(__func__, [&] {
    if (top_context() != nullptr) --context_stack.depth;
    if (context != nullptr) push_context(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return call(__func__, [&] { pointee(context) = handle_of(top_context()); });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return call_in_context(__func__, [&](Context& context) { pointee(device) = context.card; });
}

CUresult cuCtxSynchronize() { return call_in_context(__func__, wait_for_context); }

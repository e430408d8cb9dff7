#include "driver/pinned.h"

#include <algorithm>
#include <cstdlib>

#include "host_work.h"

namespace gradatim::simulated_gpu {

void* allocate_pinned(int card, std::size_t bytes) {
  require(bytes != 0, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
  void* memory = nullptr;
  if (posix_memalign(&memory, kAllocationAlignment, bytes) != 0) {
    throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  }
  auto* data = static_cast<std::byte*>(memory);
  std::fill_n(data, bytes, kPoison);
  state().pinned_buffers.emplace(
      reinterpret_cast<std::uintptr_t>(data),
      std::make_shared<PinnedBuffer>(PinnedBuffer{card, bytes, {data, std::free}}));
  return data;
}

void free_pinned(void* pointer) {
  require(state().pinned_buffers.erase(reinterpret_cast<std::uintptr_t>(pointer)) == 1,
          CUDA_ERROR_INVALID_VALUE, "{} is already freed, or is not from cuMemHostAlloc", pointer);
}

std::shared_ptr<PinnedBuffer> find_pinned(std::uintptr_t address) {
  const auto after = state().pinned_buffers.upper_bound(address);
  if (after == state().pinned_buffers.begin()) return nullptr;
  const auto& [start, buffer] = *std::prev(after);
  return address - start < buffer->size ? buffer : nullptr;
}

}  // namespace gradatim::simulated_gpu

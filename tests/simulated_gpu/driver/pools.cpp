#include "driver/pools.h"

#include <algorithm>

#include "device/settings.h"

namespace gradatim::simulated_gpu {

std::uint64_t free_bytes(const Context& context) {
  return settings().memory - settings().memory_taken - context.reserved;
}

void take_memory(Context& context, Pool* pool, std::uint64_t bytes) {
  const std::uint64_t spare = pool == nullptr ? 0 : pool->reserved - pool->used;
  const std::uint64_t growth = bytes - std::min(bytes, spare);
  if (bytes > kLargestObject || growth > free_bytes(context)) {
    throw Refusal{CUDA_ERROR_OUT_OF_MEMORY};
  }
  context.reserved += growth;
  if (pool != nullptr) {
    pool->reserved += growth;
    pool->used += bytes;
  }
  Counters& counters = state().counters;
  counters.device_bytes += bytes;
  counters.peak_device_bytes = std::max(counters.peak_device_bytes, counters.device_bytes);
}

void return_memory(Context& context, Pool* pool, std::uint64_t bytes) {
  (pool == nullptr ? context.reserved : pool->used) -= bytes;
  state().counters.device_bytes -= bytes;
}

void trim(Pool& pool, std::uint64_t keep) {
  const std::uint64_t kept = std::clamp(keep, pool.used, pool.reserved);
  pool.context->reserved -= pool.reserved - kept;
  pool.reserved = kept;
}

void release_pools_to_their_thresholds() {
  for (const std::shared_ptr<Pool>& pool : state().pools.all()) {
    trim(*pool, pool->release_threshold);
  }
}

}  // namespace gradatim::simulated_gpu
